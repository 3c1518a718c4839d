"""The yardsticks: a model that knows the truth, and models that know nothing of it."""

from functools import partial
from types import SimpleNamespace
from typing import Literal

from evaluation.asking import ByRule
from evaluation.kinds import ORACLE, PlainModelKind
from evaluation.lever.estimators import Estimator, constant
from evaluation.models import trackers
from evaluation.models.movers import Extrapolator, TrajectoryOracle
from evaluation.models.trackers import NGRAM_ORDER
from evaluation.protocols import Workspace
from evaluation.training_sets import TrainingSet
from simulators.kinds import Ability, UserError, advanced
from simulators.lever.world import GUESSES, Lever
from simulators.token_worlds import TokenWorld
from simulators.trajectories import EXTRAPOLATORS, TrajectoryWorld
from simulators.worlds import QuestionWorld, World


class Oracle(PlainModelKind):
    """Answers from the world's own simulator. It shows the best that a test can give."""

    kind: Literal["oracle"] = "oracle"
    title = "Oracle"
    offers = frozenset({Ability.ANSWERS, Ability.NEXT_TOKEN, Ability.COORDINATES})

    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        if isinstance(world, Lever):
            return Estimator.of(world.true_probabilities)
        return _reference_model(world, ORACLE)


class Baseline(PlainModelKind):
    """A trivial rule. A model that cannot beat it has shown nothing."""

    kind: Literal["baseline"] = "baseline"
    title = "Baseline"
    offers = Oracle.offers - {Ability.COORDINATES}

    name: Literal[
        "copy",
        "coast",
        "chance",
        "size",
        "classifier",
        "uniform",
        "ngram",
        "shortest_path",
        "mean",
        "inverse_square",
        "always_right",
    ] = "coast"
    """Point masses: `copy` returns the initial state, and `coast` ignores the force. Weights:
    `chance` guesses, and a classifier sees the layers' norms (`size`) or all weights. Automata:
    `uniform` finds all tokens alike, and `ngram` counts what followed the last few. Taxi:
    `shortest_path` knows the map, and takes only the shortest way. Orbits: the `mean` of the
    revealed forces, or an `inverse_square` fitted to them. Levers: `uniform`, or `always_right`."""
    order: int = advanced(NGRAM_ORDER, ge=1, le=12)
    """For `ngram`: the tokens that it sees, the predicted one included."""

    def label(self) -> str:
        unusual = self.name == "ngram" and self.order != NGRAM_ORDER
        return f"Baseline: {self.name}" + f" of order {self.order}" * unusual

    def check(self, world: World) -> None:
        if self.name not in world.baselines:
            raise UserError(f"name: this world's baselines are {', '.join(world.baselines)}")

    def training_set(self, world: World) -> TrainingSet | None:
        if self.name == "ngram" and isinstance(world, TokenWorld):
            return trackers.ngram_training_set(world)
        return None

    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        if isinstance(world, Lever):
            return constant(GUESSES[self.name])
        return _reference_model(world, self.name, self.order)


def _reference_model(world: World, name: str, order: int = NGRAM_ORDER) -> object:
    """Builds the oracle or a baseline, with a part for each sort of world that this world is."""
    parts: list[object] = []
    is_declared = name in (ORACLE, *world.baselines)
    if isinstance(world, QuestionWorld) and is_declared:
        parts.append(ByRule(world, world.solve if name == ORACLE else partial(world.guess, name)))
    if isinstance(world, TokenWorld) and is_declared:
        parts.append(
            trackers.oracle(world) if name == ORACLE else trackers.baseline(world, name, order)
        )
    if isinstance(world, TrajectoryWorld) and name in (ORACLE, *EXTRAPOLATORS):
        parts.append(TrajectoryOracle(world) if name == ORACLE else Extrapolator(world, name))
    if len(parts) == 1:
        return parts[0]
    members = {n: getattr(part, n) for part in parts for n in dir(part) if not n.startswith("_")}
    return SimpleNamespace(**members)
