"""The yardsticks: a model that knows the truth, and models that know nothing of it."""

from functools import partial
from typing import Literal

from evaluation.asking import ByRule
from evaluation.kinds import PlainModelKind, require
from evaluation.protocols import Workspace
from simulators.kinds import Ability, UserError
from simulators.worlds import QuestionWorld, World


class Oracle(PlainModelKind):
    """Answers from the world's own simulator. It shows the best that a test can give."""

    kind: Literal["oracle"] = "oracle"
    title = "Oracle"
    offers = frozenset({Ability.ANSWERS})

    def build(self, world: World, seed: int, workspace: Workspace) -> ByRule:
        questions = require(world, QuestionWorld)
        return ByRule(questions, questions.solve)


class Baseline(PlainModelKind):
    """A trivial rule. A model that cannot beat it has shown nothing."""

    kind: Literal["baseline"] = "baseline"
    title = "Baseline"
    offers = frozenset({Ability.ANSWERS})

    name: Literal["copy", "coast", "chance", "size", "classifier"] = "coast"
    """Point masses: `copy` returns the initial state, and `coast` ignores the force. Weights:
    `chance` guesses, and a classifier sees the layers' norms (`size`) or all weights."""

    def label(self) -> str:
        return f"Baseline: {self.name}"

    def check(self, world: World) -> None:
        known = require(world, QuestionWorld).baselines
        if self.name not in known:
            raise UserError(f"name: this world's baselines are {', '.join(known)}")

    def build(self, world: World, seed: int, workspace: Workspace) -> ByRule:
        questions = require(world, QuestionWorld)
        return ByRule(questions, partial(questions.guess, self.name))
