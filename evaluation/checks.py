"""The six checks of a report card, and how a diagnostic declares that it serves one."""

from dataclasses import dataclass
from typing import Literal

CheckName = Literal[
    "predicts", "generalises", "readable", "compresses", "distinguishes", "learns_by_state"
]

CHECK_TITLES: dict[CheckName, str] = {
    "predicts": "Predicts well",
    "generalises": "Holds out of distribution",
    "readable": "State is readable",
    "compresses": "Treats equal states alike",
    "distinguishes": "Tells different states apart",
    "learns_by_state": "Learns new tasks by state",
}


@dataclass(frozen=True)
class CardTest:
    """A metric by which a diagnostic can decide one of the checks."""

    check: CheckName
    metric: str
    sentence: str = ""
    """States the result, with `{}` for the value. By default, the metric's title and value."""
    priority: int = 100
    """Of the tests that a run has results for, the one with the lowest number decides."""
    shifted: bool = False
    """Whether it reads the out-of-distribution splits, of which the worst counts."""
    floor: float | None = None
    """Stands for the baseline where a trivial model would score perfectly."""
    companion: "CardTest | None" = None
    """A second metric that must beat its baseline, since a constant model is perfect at this."""
    can_fail: bool = False
    """For a companion: whether the check also fails if the companion clearly misses the mark."""
    optional: bool = False
    """Whether it counts only in a run that measured it for the model, the oracle and a baseline.

    Otherwise a run without it is incomplete, and 0 and 1 stand in for controls that it lacks.
    """
