"""The one interface through which a model's activations are read and edited."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self, runtime_checkable

from numpy.typing import NDArray

from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet

Site = Literal["residual", "neurons", "state", "logits"]
"""Where activations are taken. A model refuses a site that it lacks.

- `residual`: the output of each block.
- `neurons`: the input of each MLP's down projection, in a language model.
- `state`: what each layer of an RNN or LSTM carries to the next position: h, followed by any c.
- `logits`: the prediction, as a single layer. It can be read but not edited.
"""


@dataclass(frozen=True)
class ActivationEdit:
    """Changes the activation at one position of each sequence, in the chosen layers."""

    lengths: Sequence[int]
    """For each sequence, the length of the prefix whose last position is edited."""
    values: Mapping[int, NDArray[Any]]
    """For each edited layer, counted from 0, an array indexed by sequence and feature."""
    site: Site = "residual"
    replaces: bool = False
    """Whether the values take the activation's place, instead of being added to it."""

    def of_sequences(self, indices: Sequence[int]) -> Self:
        """Returns the same edit for a batch that holds only the sequences at these indices."""
        return replace(
            self,
            lengths=[self.lengths[index] for index in indices],
            values={layer: rows[list(indices)] for layer, rows in self.values.items()},
        )

    def check(self, lengths: Sequence[Sequence[int]], layers: int) -> None:
        """Raises UserError unless the edit fits the model's layers and the prefixes to be read."""
        if self.site == "logits":
            raise UserError("edit.site: logits can be read but not edited")
        if not set(self.values) <= set(range(layers)):
            raise UserError(f"edit.values: this model's layers are 0 to {layers - 1}")
        if {len(self.lengths), *map(len, self.values.values())} != {len(lengths)}:
            raise UserError(f"edit: give one length and one row for each of {len(lengths)} inputs")
        if not all(1 <= at <= read[0] for at, read in zip(self.lengths, lengths, strict=True)):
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
