"""Activations at the last token of the prompt, with the quantities to be read from them."""

from collections.abc import Sequence

import numpy as np

from evaluation.kinds import require
from evaluation.protocols import Array, OpenModel, Site
from simulators.extras import HasQuantities
from simulators.worlds import Question, World


def activations(model: object, questions: Sequence[Question], site: Site = "residual") -> Array:
    """Only prompts go in, so no answer can reach the features."""
    return require(model, OpenModel).activations([question.prompt for question in questions], site)


def derived(world: World, questions: Sequence[Question]) -> Array:
    """Indexed by item and quantity."""
    source = require(world, HasQuantities)
    return np.array([list(source.quantities(question).derived.values()) for question in questions])


def standardised(values: Array, like: Array) -> Array:
    """Columns that are constant in `like` become zero."""
    spread = np.where(np.ptp(like, axis=0) > 0, like.std(axis=0), np.inf)
    scaled: Array = (values - like.mean(axis=0)) / spread
    return scaled
