"""Figures of accuracy against tolerance, and of error against the size of a distribution shift."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from evaluation import statistics
from evaluation.results import QUARTILES, Figure, Series
from simulators.worlds import Json, QuestionWorld

_TOLERANCES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_BINS = 6
_SMALLEST_ERROR = 1e-6


def hits(outcomes: Sequence[Json], tolerance: float) -> int:
    """Counts the readable answers whose error is within the tolerance."""
    return sum(o["error"] is not None and o["error"] <= tolerance for o in outcomes)


def figures(world: QuestionWorld, by_split: Mapping[str, Sequence[Json]]) -> dict[str, Figure]:
    """Returns the tolerance figure, and one figure for each shift that has readable answers."""
    if not world.has_tolerance():  # answers are right or wrong, and no tolerance changes that
        return {}
    by_name: dict[str, Figure] = {
        "by tolerance": {
            "title": "Accuracy against tolerance",
            "x_title": "tolerance",
            "y_title": "accuracy",
            "x_log": True,
            "y_percent": True,
            "series": [_by_tolerance(split, outcomes) for split, outcomes in by_split.items()],
        }
    }
    for split, outcomes in by_split.items():
        axis = world.dev_shifts().get(split, split)
        if not (shift := world.measured_shifts().get(axis)):
            continue
        unshifted = "id" if axis == split else "dev"
        series = [
            _by_shift(unshifted, axis, by_split.get(unshifted, ()), logarithmic=shift.logarithmic),
            _by_shift(split, axis, outcomes, logarithmic=shift.logarithmic),
        ]
        if series[1]["x"]:
            by_name[f"shift {split}"] = {
                "title": f"{world.split_title(split)}: error against {shift.axis}",
                "caption": "Median and quartiles of the readable answers. "
                f"Errors below {_SMALLEST_ERROR:g} are drawn at that value.",
                "x_title": shift.axis,
                "y_title": "relative error",
                "x_log": shift.logarithmic,
                "y_log": True,
                "series": series,
                "interval": QUARTILES,
            }
    return by_name


def _by_tolerance(split: str, outcomes: Sequence[Json]) -> Series:
    shares = [hits(outcomes, tolerance) / len(outcomes) for tolerance in _TOLERANCES]
    low, high = zip(*(statistics.wilson(share, len(outcomes)) for share in shares), strict=True)
    return {
        "name": split, "x": list(_TOLERANCES), "y": [*shares], "low": list(low), "high": list(high),
        "style": "line",
    }  # fmt: skip


def _by_shift(name: str, axis: str, outcomes: Sequence[Json], *, logarithmic: bool) -> Series:
    """Returns the median and quartiles of the error, in bins of the shift's size."""
    readable = [outcome for outcome in outcomes if outcome["error"] is not None]
    sizes = [outcome["shifts"][axis] for outcome in readable]
    width = math.ceil((max(sizes, default=0) - min(sizes, default=0) + 1) / _BINS)
    bins = defaultdict(list)
    for size, outcome in zip(sizes, readable, strict=True):
        key = round(2 * math.log10(max(size, 1))) if logarithmic else size // width
        bins[key].append((size, max(outcome["error"], _SMALLEST_ERROR)))
    points = [np.array(bins[key]) for key in sorted(bins)]
    low, middle, high = (
        [np.quantile(p[:, 1], q).item() for p in points] for q in (0.25, 0.5, 0.75)
    )
    centres = [np.median(p[:, 0]).item() for p in points]
    return {"name": name, "x": centres, "y": middle, "low": low, "high": high, "style": "path"}
