"""The model kind for the classical statistical learners of the lever world."""

from dataclasses import dataclass
from math import comb
from typing import Literal, Self

from pydantic import Field, model_validator

from evaluation.kinds import PlainModelKind, require
from evaluation.lever import estimators, learners
from evaluation.lever.estimators import Estimator
from evaluation.protocols import Array, Workspace
from simulators.kinds import Ability, UserError
from simulators.lever.world import Lever
from simulators.worlds import World

_MAX_MONOMIALS = 2000
_TITLES = {"naive_mle": "Naive MLE", "structure_mle": "Structure MLE"}


class Classical(PlainModelKind):
    """A statistical learner, trained by the method Fit. Without it, every prediction is 0.5."""

    kind: Literal["classical"] = "classical"
    title = "Classical learner"
    offers = frozenset({Ability.ANSWERS, Ability.FITTING})
    needs = frozenset({Ability.LEVER})

    name: Literal["naive_mle", "logistic", "structure_mle"] = "logistic"
    """`naive_mle` counts outcomes of identical inputs, and `structure_mle` knows the physics."""
    degree: int = Field(2, ge=1, le=5)
    """For `logistic`: the highest degree of its monomials."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name != "logistic" and self.degree != Classical.model_fields["degree"].default:
            raise ValueError("degree: it applies only to the name logistic")
        return self

    def label(self) -> str:
        return _TITLES.get(self.name, f"Logistic, degree {self.degree}")

    def check(self, world: World) -> None:
        layout = require(world, Lever).layout
        monomials = comb(len(layout.visible) + len(layout.dense) + self.degree, self.degree)
        if self.name == "logistic" and monomials > _MAX_MONOMIALS:
            raise UserError(
                f"degree: it gives {monomials:,} monomials; the limit is {_MAX_MONOMIALS:,}"
            )

    def build(self, world: World, seed: int, workspace: Workspace) -> "Unfitted":
        return Unfitted(estimators.constant(0.5).estimate, spec=self)


@dataclass(frozen=True, kw_only=True)
class Unfitted(Estimator):
    """A classical learner before fitting, which predicts 0.5 for every input."""

    spec: Classical

    def fitted(self, world: Lever, inputs: Array, left: Array) -> Estimator:
        """Returns the learner fitted to these inputs. `left` marks the levers that tipped left."""
        match self.spec.name:
            case "naive_mle":
                return Estimator.of(learners.naive_mle(inputs, left))
            case "logistic":
                return Estimator.of(learners.logistic(world.layout, inputs, left, self.spec.degree))
        return Estimator.of(learners.structure_mle(world.layout, inputs, left), batch_size=1000)
