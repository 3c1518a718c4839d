"""The yardsticks: a model that knows the truth, and models that know nothing of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from evaluation.asking import ByRule
from evaluation.kinds import PlainModelKind, require
from evaluation.lever.estimators import Estimator, constant
from evaluation.models import trackers
from evaluation.models.trackers import NGRAM_ORDER, Tracker
from evaluation.protocols import Reply, Workspace
from evaluation.training_sets import TrainingSet
from simulators.kinds import Ability, UserError, advanced
from simulators.lever.world import GUESSES, Lever
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json, Question, QuestionWorld, World


class Oracle(PlainModelKind):
    """Answers from the world's own simulator. It shows the best that a test can give."""

    kind: Literal["oracle"] = "oracle"
    title = "Oracle"
    offers = frozenset({Ability.ANSWERS, Ability.NEXT_TOKEN, Ability.COORDINATES})

    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        if isinstance(world, Lever):
            return Estimator.of(world.true_probabilities)
        return replace(_yardstick(world, trackers.oracle, lambda own: own.solve), knows_truth=True)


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
        tracker = partial(trackers.baseline, name=self.name, order=self.order)
        return _yardstick(world, tracker, lambda own: partial(own.guess, self.name))


@dataclass(frozen=True)
class _AnsweringTracker(Tracker):
    answer: Callable[[Sequence[Question]], list[Reply]]
    batch_sensitive = False


def _yardstick(
    world: World,
    tracker: Callable[[TokenWorld], Tracker],
    rule: Callable[[QuestionWorld], Callable[[Question], Json]],
) -> ByRule | Tracker:
    """It predicts tokens, answers questions or does both, as the world asks."""
    if not isinstance(world, QuestionWorld):
        return tracker(require(world, TokenWorld))
    by_rule = ByRule(world, rule(world))
    if isinstance(world, TokenWorld):
        return _AnsweringTracker(**vars(tracker(world)), answer=by_rule.answer)
    return by_rule
