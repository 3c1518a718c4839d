"""Optional protocols by which a world declares targets and inputs for probes and patches."""

from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import Protocol, runtime_checkable

from simulators.token_worlds import TokenSequence
from simulators.worlds import Question


@runtime_checkable
class HasQuestionLabels(Protocol):
    """A world in which probes predict a class, not a number, from each question's prompt."""

    def question_labels(self, question: Question) -> Mapping[str, Sequence[Hashable]]:
        """Returns, for each encoding of the target, a label for each of its parts.

        The first encoding gives the headline result.
        """

    def question_inputs(self, question: Question) -> Sequence[float]:
        """Returns all numbers of the prompt, in a list of fixed length."""


@runtime_checkable
class HasQuestionTokens(Protocol):
    def question_tokens(self, questions: Sequence[Question]) -> list[TokenSequence]:
        """Returns each prompt as the world's tokens, for a network that reads no text."""


@runtime_checkable
class HasProbeGroups(Protocol):
    """A trajectory world whose probes predict other targets than the state's components."""

    def probe_groups(self) -> Mapping[str, Sequence[str]]:
        """Returns, for each metric, the names of the quantities that are pooled into its R²."""


@runtime_checkable
class HasContrasts(Protocol):
    def with_one_change(self, question: Question, random: Random) -> Question | None:
        """Returns the question with one stated number drawn again, or None if that draw fails."""
