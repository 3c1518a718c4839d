"""What a diagnostic yields: metrics, item records and figure data."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from simulators.worlds import Json

Labels = dict[str, str | int | float]


@dataclass(frozen=True)
class Metric:
    """A figure with its 95% interval. An undefined one is None, and `note` says why."""

    name: str
    split: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    labels: Labels = field(default_factory=dict)
    note: str | None = None
    errors: tuple[float | None, ...] | None = field(default=None, compare=False, repr=False)
    """Each item's error, for a metric that is `by_tolerance`. None stands for no answer."""


@dataclass(frozen=True)
class MetricInfo:
    """How a metric is shown."""

    title: str
    proportion: bool = False
    """Whether it is k of n."""
    of_runs: bool = False
    """Whether each run is one trial, so that seeds add to n."""
    share: bool = False
    """Whether it is some other figure from 0 to 1."""
    by_tolerance: bool = False
    """Whether it counts items whose `error` is within a tolerance, which a table may change."""
    best: Literal["high", "low", ""] = ""
    """Which end is the better, if a table may rank by it."""
    goals: tuple[float, ...] = ()
    """Values for which a study's overview says where a sweep first falls to them."""
    against: str = ""
    """A metric with which a study's overview correlates it, across configurations."""
    across_seeds: bool = False
    """Whether it compares runs, so that no single run has it."""
    lowest: float | None = None
    """The least value that it can have, such as 0 for an error. A pooled interval ends there."""

    @property
    def percent(self) -> bool:
        return self.proportion or self.share


@dataclass(frozen=True)
class Item:
    id: str
    split: str
    prompt: str
    gold: Json
    output: str
    verdict: str
    score: float
    error: float | None = None
    labels: Labels = field(default_factory=dict)
    data: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class UnitResult:
    """Finished units of a diagnostic's work, which are stored together or not at all."""

    units: dict[str, Json]
    """For each unit, as little as the metrics need."""
    items: list[Item]


class Series(TypedDict, total=False):
    name: str
    x: list[Json]
    y: list[float | None]
    low: list[float | None]
    high: list[float | None]
    style: Literal["line", "path", "points", "cross", "reference"]
    group: int
    """Series of one group share a colour."""


class HeatMap(TypedDict):
    name: str
    x: list[Json]
    y: list[Json]
    z: list[list[float | None]]
    """Indexed by y, then x; drawn from 0 to 1."""


class Graph(TypedDict):
    name: str
    nodes: list[dict[str, Json]]
    """Each has `label`, `x` and `y`, and may be `start`, `double` or `marked`."""
    edges: list[dict[str, Json]]
    """Each has `source` and `target`, which index the nodes, and `label`; it may be `marked`."""


class Atlas(TypedDict):
    """A street map. Nodes are named by their place in `x`, `y` and `names`."""

    x: list[int]
    y: list[int]
    """In metres to the north, as `x` is to the east."""
    names: list[str]
    streets: list[tuple[int, int]]
    credit: str
    sheets: list[dict[str, Json]]
    """Views to choose from. Each has a `name`, and may have `drives` (`path`, `goal`) to draw; or
    the `used` streets, the `false` ones, and the `routes` that forced those."""


class Board(TypedDict, total=False):
    name: str
    cells: str
    """A `b`, `w` or `.` for each of 8 × 8 squares."""
    legal: list[int]
    marked: list[int]
    last: int | None


class Arrows(TypedDict):
    """Points of a path around the origin, each with a true and a predicted vector."""

    name: str
    path: list[tuple[float, float]]
    true: list[tuple[float, float]]
    predicted: list[tuple[float, float]]


class Figure(TypedDict, total=False):
    title: str
    caption: str
    x_title: str
    y_title: str
    x_log: bool
    x_ticks: list[tuple[float, str]]
    y_log: bool
    y_percent: bool
    series: list[Series]
    maps: list[HeatMap]
    graphs: list[Graph]
    atlas: Atlas
    boards: list[Board]
    arrows: list[Arrows]
    levers: list[dict[str, Json]]
    """Each has `objects`, the `latent` distance's shares, and a `true` and `predicted` chance."""
    rows: list[list[str]]
    """A table, whose first row is its header."""


@dataclass(frozen=True)
class Report:
    metrics: list[Metric]
    figures: dict[str, Figure] = field(default_factory=dict)
