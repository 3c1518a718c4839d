"""Activations at the last token of a prompt, and the quantities that probes read from them."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from evaluation.activations import HasActivations, Site
from evaluation.kinds import require
from evaluation.protocols import Array
from simulators.extras import HasQuantities, Quantities
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.worlds import Question, QuestionWorld, World


def activations(model: object, questions: Sequence[Question], site: Site = "residual") -> Array:
    """Returns activations as `[layer, question, feature]`. The model never sees the answers."""
    prompts = PrefixSet.whole([question.prompt for question in questions])
    return require(model, HasActivations).activations(prompts, site)


def questions_with_quantities(
    world: World, split: str, count: int
) -> tuple[list[Question], list[Quantities]]:
    """Returns the first `count` questions of a split that have quantities, and their quantities."""
    source, quantities = require(world, QuestionWorld), require(world, HasQuantities).quantities
    questions = (source.question_at(split, index) for index in range(10 * count))
    pairs = list(islice(((q, facts) for q in questions if (facts := quantities(q))), count))
    if len(pairs) < count:
        raise UserError(
            f"world: too few of its {split} items can be probed. Add tasks or variables."
        )
    return [question for question, _ in pairs], [facts for _, facts in pairs]


def derived_quantities(facts: Sequence[Quantities | None]) -> Array:
    """Returns the derived quantities as `[item, quantity]`, with NaN for an item that has none."""
    rows = [list(fact.derived.values()) if fact else [] for fact in facts]
    blank = [np.nan] * max(1, *map(len, rows))
    return np.array([row or blank for row in rows])
