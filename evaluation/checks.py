"""The seven checks of a report card, and how a diagnostic declares that it serves one."""

from dataclasses import dataclass
from typing import Literal

CheckName = Literal[
    "predicts",
    "generalises",
    "readable",
    "compresses",
    "distinguishes",
    "learns_by_state",
    "uses_state",
]

CHECK_TITLES: dict[CheckName, str] = {
    "predicts": "Predicts well",
    "generalises": "Holds out of distribution",
    "readable": "State is readable",
    "compresses": "Treats equal states alike",
    "distinguishes": "Tells different states apart",
    "learns_by_state": "Learns new tasks by state",
    "uses_state": "Uses its state",
}


@dataclass(frozen=True)
class CardTest:
    """A metric by which a diagnostic can decide one of the checks."""

    check: CheckName
    metric: str
    sentence: str = ""
    """A sentence that states the result, with `{}` for the value. By default, title and value."""
    priority: int = 100
    """Among the tests that a run has results for, the one with the lowest number decides."""
    shifted: bool = False
    """Whether the test uses the worst of the out-of-distribution splits."""
    floor: float | None = None
    """A value to use as the baseline, for a metric at which a trivial model is perfect."""
    companion: "CardTest | None" = None
    """A second metric that must beat its baseline, if a constant model is perfect at the first."""
    can_fail: bool = False
    """For a companion: whether the check also fails if the companion is clearly below passing."""
    optional: bool = False
    """Whether the test counts only if it was measured for the model, the oracle and a baseline.

    Otherwise a run without the metric is incomplete, and 0 and 1 replace any missing controls.
    """
