"""The method that fits a classical learner to samples from the lever world."""

from typing import Literal

from pydantic import Field

from evaluation.kinds import Method, Subject, require
from evaluation.lever.classical import Unfitted
from evaluation.lever.estimators import Estimator
from evaluation.protocols import Files
from simulators.kinds import Ability
from simulators.lever.world import Lever
from simulators.worlds import World


class Fit(Method):
    """Fits a classical learner to observed levers. Each seed draws different samples."""

    kind: Literal["fit"] = "fit"
    title = "Fit"
    needs = frozenset({Ability.LEVER, Ability.FITTING})

    samples: int = Field(100, ge=1, le=100_000)
    """The number of observed levers to fit on."""

    def label(self) -> str:
        return f"{self.title} on {self.samples:,}"

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> Estimator:
        """Fits the learner. Nothing is stored, because refitting is quicker than reading a file."""
        lever = require(world, Lever)
        observations = lever.samples(lever.training_split(seed), self.samples)
        return require(subject.model, Unfitted).fitted(lever, *observations)
