"""A user's own torch module as a model: wrapped in a notebook, or loaded by a plugin."""

from abc import abstractmethod
from typing import Any, Literal, Protocol, Self

from pydantic import Field, PrivateAttr

from evaluation.kinds import ModelKind
from simulators.extras import HasVocabulary
from simulators.kinds import Ability, UserError
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import World

CANNOT_RUN_AGAIN = (
    "This run's model was wrapped in a Python process, and the lab does not keep its weights, so "
    "it cannot be run again here. Call worldlab.evaluate on it, or register a worldlab.Model."
)


def has_tokens(world: World) -> bool:
    return isinstance(world, HasVocabulary) and not isinstance(world, TrajectoryWorld)


class Model(ModelKind):
    """A model kind for your own network. Write `load`; its fields become the kind's parameters."""

    loader = "wrapped"
    offers = frozenset({Ability.NEXT_TOKEN, Ability.PRETRAINING, Ability.HIDDEN_STATES})
    needs = frozenset({Ability.SEQUENCES})

    @abstractmethod
    def load(self, world: Any) -> "Wrapped":
        """Returns what `worldlab.wrap` returns, with the same weights at every call."""

    def check(self, world: World) -> None:
        if not has_tokens(world):
            raise UserError(f"kind: {self.label()} reads tokens, and {world.title} has none")


class HeldModule(Protocol):
    """A module with the arguments of `wrap`. Only code that imports torch looks inside."""

    def digest(self) -> str:
        """Returns a hash of the module's present weights, and of how it reads tokens."""


class Wrapped(Model):
    """What `worldlab.wrap` returns. Its parameters describe the module, but cannot rebuild it.

    It is not registered, so no request or form can name it.
    """

    kind: Literal["wrapped"] = "wrapped"
    title = "Wrapped module"

    name: str = Field(min_length=1, max_length=200)
    digest: str = Field(max_length=64)
    """A hash of the weights, the vocabulary, the start token, the layers and the context."""
    start_token: int | None = None
    layers: tuple[str, ...] = ()
    """The names of the submodules that probes read."""
    context: int | None = None
    untrained: bool = False
    """Whether a control with random weights can be made."""

    _held: HeldModule | None = PrivateAttr(None)

    @classmethod
    def holding(cls, held: HeldModule, **parameters: Any) -> Self:
        wrapped = cls(digest=held.digest(), **parameters)
        wrapped._held = held
        return wrapped

    def held(self) -> HeldModule:
        if self._held is None:
            raise UserError(CANNOT_RUN_AGAIN)
        return self._held

    def load(self, world: Any) -> Self:
        return self

    def snapshot(self) -> Self:
        return self.model_copy(update={"digest": self.held().digest()})

    def label(self) -> str:
        return self.name

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        return frozenset() if self.layers else frozenset({Ability.HIDDEN_STATES})
