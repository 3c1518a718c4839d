"""What one network's trials store, and the names that interventions share."""

from dataclasses import dataclass, field

import numpy as np

from evaluation.activations import Site
from evaluation.protocols import Array

SUCCESS, ERRORS = "intervention_success", "intervention_errors"
MODEL, RANDOM_WEIGHTS = "this model", "random weights"
EDIT, NO_EDIT, RANDOM_DIRECTION = "edit", "no edit", "random direction"
HEADLINE_ITEM, OTHER_ITEM = "main", "extra"
"""The first word of an item's id says whether the item counts towards the headline."""
SITE_NAMES: dict[Site, str] = {"state": "the carried state", "residual": "the residual stream"}


@dataclass(frozen=True)
class Outcome:
    """The trials of one network. A condition is a delay, or a layer and position to patch."""

    if_empty: str
    """The note to show where there are no trials."""
    site: Site = "residual"
    setting: str = ""
    """Describes the scale, layers or position that the headline uses."""
    conditions: list[dict[str, str | int]] = field(default_factory=list)
    """The labels of each condition."""
    headline: list[int] = field(default_factory=list)
    """The indices of the conditions that the headline pools."""
    scores: dict[str, dict[str, list[tuple[int, int, float]]]] = field(default_factory=dict)
    """By metric and then variant, each trial's independent unit, condition and score."""
    coverage: float = 1
    """The share of held-out prefixes whose state was common enough on `train` to be edited."""

    def totals(self, metric: str, variant: str, conditions: list[int]) -> Array:
        """Returns the summed score and the number of trials of each unit, as `[unit, 2]`."""
        rows = np.reshape(self.scores.get(metric, {}).get(variant, []), (-1, 3))
        rows = rows[np.isin(rows[:, 1], conditions)]
        units = np.unique(rows[:, 0], return_inverse=True)[1]
        return np.column_stack((np.bincount(units, rows[:, 2]), np.bincount(units)))


def random_like(vectors: Array, random: np.random.Generator, is_used: Array | bool = True) -> Array:
    """Returns vectors of the same norms in random directions, within the features in use."""
    noise = random.standard_normal(vectors.shape, np.float32) * is_used
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(noise * norms / np.linalg.norm(noise, axis=-1, keepdims=True).clip(1e-30))
