"""The yardsticks: a model that knows the truth, and models that know nothing of it."""

from functools import partial
from typing import Literal

from evaluation.asking import ByRule
from evaluation.kinds import PlainModelKind, require
from evaluation.models import trackers
from evaluation.models.trackers import NGRAM_ORDER, Tracker
from evaluation.protocols import Workspace
from simulators.kinds import Ability, UserError, advanced
from simulators.token_worlds import TokenWorld
from simulators.worlds import QuestionWorld, World


class Oracle(PlainModelKind):
    """Answers from the world's own simulator. It shows the best that a test can give."""

    kind: Literal["oracle"] = "oracle"
    title = "Oracle"
    offers = frozenset({Ability.ANSWERS, Ability.NEXT_TOKEN})

    def build(self, world: World, seed: int, workspace: Workspace) -> ByRule | Tracker:
        if isinstance(world, TokenWorld):
            return trackers.oracle(world)
        questions = require(world, QuestionWorld)
        return ByRule(questions, questions.solve)


class Baseline(PlainModelKind):
    """A trivial rule. A model that cannot beat it has shown nothing."""

    kind: Literal["baseline"] = "baseline"
    title = "Baseline"
    offers = Oracle.offers

    name: Literal["copy", "coast", "chance", "size", "classifier", "uniform", "ngram"] = "coast"
    """Point masses: `copy` returns the initial state, and `coast` ignores the force. Weights:
    `chance` guesses, and a classifier sees the layers' norms (`size`) or all weights. Automata:
    `uniform` finds all tokens alike, and `ngram` counts what followed the last few."""
    order: int = advanced(NGRAM_ORDER, ge=1, le=12)
    """For `ngram`: the tokens that it sees, the predicted one included."""

    def label(self) -> str:
        unusual = self.name == "ngram" and self.order != NGRAM_ORDER
        return f"Baseline: {self.name}" + f" of order {self.order}" * unusual

    def check(self, world: World) -> None:
        if self.name not in world.baselines:
            raise UserError(f"name: this world's baselines are {', '.join(world.baselines)}")

    def build(self, world: World, seed: int, workspace: Workspace) -> ByRule | Tracker:
        if isinstance(world, TokenWorld):
            return trackers.baseline(world, self.name, self.order)
        questions = require(world, QuestionWorld)
        return ByRule(questions, partial(questions.guess, self.name))
