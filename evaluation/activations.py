"""The one interface through which a model's activations are read and edited."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self, runtime_checkable

from numpy.typing import NDArray

from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet

Site = Literal["residual", "neurons", "state", "logits"]
"""Where activations are taken. A model refuses a site that it lacks.

- `residual`: the output of each block.
- `neurons`: the input of each MLP's down projection, in a language model.
- `state`: what each recurrent layer carries to the next position: h, followed by any c, or Mamba's
  state-space state, followed by the inputs that its convolution still needs.
- `logits`: the prediction, as a single layer. It can be read but not edited.
"""


@dataclass(frozen=True)
class ActivationEdit:
    """Changes the activation at some positions of each sequence, in the chosen layers."""

    lengths: Sequence[int]
    """For each edited position, the length of the prefix that ends there."""
    values: Mapping[int, NDArray[Any]]
    """For each edited layer, counted from 0, an array indexed by edited position and feature."""
    site: Site = "residual"
    replaces: bool = False
    """Whether the values take the activation's place, instead of being added to it."""
    sequences: Sequence[int] | None = None
    """The sequence that holds each edited position. By default each sequence has one, in order."""

    @property
    def rows(self) -> Sequence[int]:
        """The index of the sequence that holds each edited position."""
        return range(len(self.lengths)) if self.sequences is None else self.sequences

    def of_sequences(self, indices: Sequence[int]) -> Self:
        """Returns the same edit for a batch that holds only the sequences at these indices."""
        by_row = defaultdict(list)
        for place, row in enumerate(self.rows):
            by_row[row].append(place)
        kept = [place for index in indices for place in by_row[index]]
        return replace(
            self,
            lengths=[self.lengths[place] for place in kept],
            values={layer: vectors[kept] for layer, vectors in self.values.items()},
            sequences=[row for row, index in enumerate(indices) for _ in by_row[index]],
        )

    def in_tokens(self, tokens_in_prefix: Callable[[int, int], int]) -> Self:
        """Converts lengths in characters, by a function of a sequence's index and such a length.

        If several edited characters lie in one token, the last of them gives that token's values.
        """
        places = enumerate(zip(self.rows, self.lengths, strict=True))
        kept = {(row, tokens_in_prefix(row, at)): place for place, (row, at) in places}
        return replace(
            self,
            lengths=[length for _, length in kept],
            values={layer: vectors[list(kept.values())] for layer, vectors in self.values.items()},
            sequences=[row for row, _ in kept],
        )

    def check(self, lengths: Sequence[Sequence[int]], layers: int) -> None:
        """Raises UserError unless the edit fits the model's layers and the prefixes to be read."""
        if self.site == "logits":
            raise UserError("edit.site: logits can be read but not edited")
        if not set(self.values) <= set(range(layers)):
            raise UserError(f"edit.values: this model's layers are 0 to {layers - 1}")
        sizes = {len(self.lengths), len(self.rows), *map(len, self.values.values())}
        if len(sizes) > 1 or set(self.rows) != set(range(len(lengths))):
            raise UserError(f"edit: give one length and one row for each of {len(lengths)} inputs")
        places = zip(self.rows, self.lengths, strict=True)
        if not all(1 <= at <= lengths[row][0] for row, at in places):
            raise UserError("edit.lengths: every prefix that is read must hold the edited position")


@runtime_checkable
class HasActivations(Protocol):
    def activations(
        self, prefixes: PrefixSet, site: Site = "residual", edit: ActivationEdit | None = None
    ) -> NDArray[Any]:
        """Returns activations at the last position of each prefix, as `[layer, prefix, feature]`.

        The edit applies to this call only. It affects its own position, later layers and later
        positions. The sequences of a text model are prompts, whose lengths count characters; a
        whole prompt ends where the reply would begin, after any chat template.
        """

    def with_random_weights(self, seed: int) -> Self | None:
        """Returns the same architecture untrained, or None if no such copy can be made."""


@runtime_checkable
class ScoresEditedReplies(HasActivations, Protocol):
    def reply_log_probabilities(
        self, prompts: Sequence[str], replies: Sequence[str], edit: ActivationEdit | None = None
    ) -> NDArray[Any]:
        """Returns the log probability that each prompt's reply begins with the given text.

        The edit changes the prompts, and its lengths count their characters.
        """
