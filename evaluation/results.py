"""What a diagnostic yields: metrics, item records and figure data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from simulators.worlds import Json

Labels = dict[str, str | int | float]

TASK = "task"
"""The label of a metric over the items of one task, and the entry of their data that names it."""
SCENE = "scene"
"""The entry of an item's data by which runs of worlds that share their scenes are paired."""
QUARTILES = "quartiles"
"""The `interval` of a figure whose bars reach from the first quartile to the third."""
_UNDESCRIBED = "The code that reports this metric does not say what it measures"


@dataclass(frozen=True)
class Metric:
    """A measured value with its 95% interval. An undefined value is None, and `note` says why."""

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
    meaning: str = ""
    """What the metric measures, as a sentence that `explanation` completes."""
    proportion: bool = False
    """Whether the metric is a count of successes divided by the number of trials."""
    of_runs: bool = False
    """Whether each run is one trial, so that n is the number of seeds."""
    share: bool = False
    """Whether the metric lies between 0 and 1 without being a proportion of trials."""
    by_tolerance: bool = False
    """Whether it counts items whose `error` is within a tolerance, which a table may change."""
    best: Literal["high", "low", ""] = ""
    """Whether high or low values are better. Tables do not rank by a metric that has neither."""
    better: Literal["high", "low", ""] = ""
    """The same as `best`. Set only this for a metric that has a direction but cannot rank models,
    such as one at which a constant model is perfect.
    """
    goals: tuple[float, ...] = ()
    """Target values. A study's overview says where a sweep first falls to each of them."""
    against: str = ""
    """Another metric, with which a study's overview correlates this one across configurations."""
    across_seeds: bool = False
    """Whether the metric compares several runs, so that no single run has it."""
    lowest: float | None = None
    """The lowest possible value, such as 0 for an error. Pooled intervals are clipped to it."""
    verdict: str = ""
    """The verdict of the items that it counts. A run's page links its values to those items."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "better", self.best or self.better)

    @property
    def percent(self) -> bool:
        return self.proportion or self.share

    @property
    def explanation(self) -> str:
        """One sentence that says what the metric measures, and whether higher is better."""
        meaning = self.meaning.strip().removesuffix(".")
        if self.better:
            return f"{meaning or _UNDESCRIBED}; {self.better}er is better."
        if meaning:
            return f"{meaning}; neither higher nor lower is better in itself."
        return f"{_UNDESCRIBED}, nor whether higher is better."


@dataclass(frozen=True)
class Item:
    """The stored record of one test: what was asked, what the model gave, and its score."""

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
class Explanation:
    """What an item's page sets beside the truth. It is computed from the stored item."""

    prediction: Json = None
    """What the world draws of the model's answer."""
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Distributions by title, with the model's last. Each maps outcomes to texts such as "25%"."""
    mistakes: Mapping[str, str] = field(default_factory=dict)
    """What is wrong with the model's probability, by outcome."""
    note: str = ""
    figure: Json = None
    """The world's picture of the item and the prediction."""

    def rows(self) -> list[str]:
        return list(dict.fromkeys(name for column in self.columns.values() for name in column))


@dataclass(frozen=True)
class UnitResult:
    """Finished units of a diagnostic's work, which are stored together or not at all."""

    units: dict[str, Json]
    """The outcome of each unit, by its name. It holds only what the metrics need."""
    items: list[Item]


class Series(TypedDict, total=False):
    """One line or set of points in a plot."""

    name: str
    x: list[Json]
    y: list[float | None]
    low: list[float | None]
    high: list[float | None]
    style: Literal["line", "path", "points", "cross", "reference", "baseline"]
    """A `reference` is a grey line, and a `baseline` is a set of grey crosses."""
    group: int
    """Series of one group share a colour."""
    look: dict[str, Json]
    """Its `colour`, `symbol` and `dash`, which are added when it is drawn and never stored."""


class HeatMap(TypedDict):
    name: str
    x: list[Json]
    y: list[Json]
    z: list[list[float | None]]
    """The values as `[y, x]`, drawn on a scale from 0 to 1."""


class Graph(TypedDict):
    """A directed graph, such as an automaton's diagram."""

    name: str
    nodes: list[dict[str, Json]]
    """Each node has `label`, `x` and `y`, and may be `start`, `double`, `marked` or `wrong`."""
    edges: list[dict[str, Json]]
    """Each has `label`, the indices `source` and `target`, and may be `marked` or `wrong`."""


class Atlas(TypedDict):
    """A street map. A node is referred to by its index in `x`, `y` and `names`."""

    x: list[int]
    y: list[int]
    """The nodes' positions in metres: `y` to the north, and `x` to the east."""
    names: list[str]
    streets: list[tuple[int, int]]
    credit: str
    sheets: list[dict[str, Json]]
    """The views that a user can choose from. Each has a `name`. It may also have `drives` to draw,
    each with a `path` and a `goal`; or the `used` streets, the `false` streets, and the `routes`
    that implied the false ones.
    """


class Board(TypedDict, total=False):
    """An Othello position."""

    name: str
    cells: str
    """A `b`, `w` or `.` for each square, row by row."""
    legal: list[int]
    marked: list[int]
    last: int | None


class Arrows(TypedDict):
    """Points of a path around the origin, each with a true and a predicted vector."""

    name: str
    path: list[tuple[float, float]]
    true: list[tuple[float, float]]
    predicted: list[tuple[float, float]]


class Cloud(TypedDict):
    """Coloured points in the plane, with `x` to the right and `y` upwards, from −500 to 500."""

    name: str
    corners: list[dict[str, Json]]
    """The corners of a polygon to draw around the points, each with `label`, `x` and `y`."""
    groups: list[dict[str, Json]]
    """Each has a `colour`, as red, green and blue from 0 to 255, and the lists `x` and `y`."""


class Figure(TypedDict, total=False):
    """The data of one figure, which the web layer draws. It holds only the keys that it needs."""

    title: str
    caption: str
    x_title: str
    y_title: str
    x_log: bool
    x_ticks: list[tuple[float, str]]
    y_log: bool
    y_percent: bool
    series: list[Series]
    interval: str
    """What the series' `low` and `high` are, unless they are the ends of a 95% interval."""
    maps: list[HeatMap]
    graphs: list[Graph]
    atlas: Atlas
    boards: list[Board]
    arrows: list[Arrows]
    clouds: list[Cloud]
    levers: list[dict[str, Json]]
    """Each lever has `objects`, the relative likelihood of each `latent` distance, and a `true` and
    a `predicted` probability. It may have a `tolerance`.
    """
    rows: list[list[str]]
    """A table, whose first row is its header."""


@dataclass(frozen=True)
class Report:
    """The metrics and figures of one diagnostic."""

    metrics: list[Metric]
    figures: dict[str, Figure] = field(default_factory=dict)
