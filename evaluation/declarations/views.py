"""The tables and plots on which a study's page opens, as the study's spec declares them.

A view is a grid of cells. Each cell combines the view's selection with those of its row and its
column. Nothing measured is stored here: `evaluation.analysis.declared_views` fills the cells.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from simulators.kinds import Parameters, Several

ANY = "any"
"""The value of a label that matches whatever value a result has."""
MAX_LINES = 60
"""The most rows, and the most columns, of a view."""
_MAX_BYTES = 200_000  # A bundle's manifest holds the views, and has a limit.

Title = Annotated[
    str,
    Field(max_length=120),
    BeforeValidator(lambda title: str(title) if type(title) in (int, float) else title),
]
Text = Annotated[str, Field(max_length=1000)]
Word = Annotated[str, Field(min_length=1, max_length=100)]
Compared = Literal["baselines", "rows", "columns"]


def _setting_name(name: str) -> str:
    return f"{name}.kind" if name in ("world", "model", "method") else name


class Selection(Parameters):
    """Narrows down the runs and the results that a cell shows."""

    title: Title = ""
    where: dict[Annotated[Word, AfterValidator(_setting_name)], Any] = Field({}, max_length=20)
    """The value that each setting, such as `model.size`, must have, or a list of allowed values.
    `world`, `model` and `method` stand for their kinds."""
    metric: Word | None = None
    """A metric's name, or `DIAGNOSTIC.NAME`."""
    split: Word | None = None
    """By default `id`."""
    labels: dict[Word, str | int | float] = Field({}, max_length=10)
    """The result's labels, such as `task: T1` or `control: oracle`. `any` matches every value."""

    def narrowed(self, other: "Selection") -> "Selection":
        """Returns the metric, split and labels of both selections. Those of `other` win."""
        return Selection.model_construct(
            metric=other.metric or self.metric,
            split=other.split or self.split,
            labels=self.labels | other.labels,
        )

    def admits(self, settings: Mapping[str, Any]) -> bool:
        """Returns whether a run with these settings meets every condition of `where`."""
        return all(
            name in settings
            and (
                settings[name] == wanted or (isinstance(wanted, list) and settings[name] in wanted)
            )
            for name, wanted in self.where.items()
        )


class ReportedValue(Parameters):
    """One published figure."""

    value: float | Annotated[str, Field(max_length=120)]
    """A number in the metric's unit, so 0.38 for 38%, or text such as a range."""
    n: int | None = Field(None, ge=1)
    note: Title = ""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, written: Any) -> Any:
        return written if isinstance(written, dict | cls) else {"value": written}


class Reported(Parameters):
    """Figures that someone else published. They are shown beside the lab's, and never pooled."""

    source: Title = Field(min_length=1)
    note: Text = ""
    unverified: bool = False
    """Whether the figures are second-hand, and were not checked against their source."""
    figures: dict[Title, tuple[ReportedValue | None, ...]] = Field(max_length=MAX_LINES)
    """By a row's title, a figure or null for each column. Any other title adds a row."""


Lines = Annotated[tuple[Selection, ...], Field(min_length=1, max_length=MAX_LINES)]
_LINES, _WORD = TypeAdapter[tuple[Selection, ...]](Lines), TypeAdapter[str](Word)


class View(Selection):
    """A table or a plot of a study's results."""

    title: Title = Field(min_length=1)
    caption: Text = ""
    rows: Word | Lines = "model"
    """A list of selections, or what gives a row for each of its values: a setting, or `world`,
    `model` or `method`. In a plot, each row is a line."""
    columns: Word | Lines = (Selection(),)
    """Like `rows`. In a plot without `against`, the columns lie along the horizontal axis."""
    show: Literal["table", "plot"] = "table"
    against: Word | None = None
    """For a plot: the metric on the horizontal axis, so that each cell is a point."""
    baselines: Several[Word] = Field((), max_length=10)
    """The oracle, baselines or controls to add as further rows."""
    pool: Several[Word] = Field((), max_length=10)
    """For a metric that counts runs, such as `tv_success`: the settings over which a cell counts
    them together. `world` stands for all of the world's settings."""
    compare: Several[Compared] = ("baselines", "rows", "columns")
    """What its finding compares, in this order: each result with its baselines, the rows with each
    other, and the columns with each other."""
    reported: Reported | None = None

    @field_validator("rows", "columns", mode="before")
    @classmethod
    def _one_form(cls, lines: Any) -> Any:
        """Validates only the form that was written, so that an error does not list both."""
        return (_WORD if isinstance(lines, str) else _LINES).validate_python(lines)

    @model_validator(mode="after")
    def _check(self) -> Self:
        def name_metrics(lines: str | tuple[Selection, ...]) -> bool:
            return not isinstance(lines, str) and all(line.metric for line in lines)

        if not (self.metric or name_metrics(self.rows) or name_metrics(self.columns)):
            raise ValueError("metric: give one to the view, to every row or to every column")
        if self.show == "plot" and not self.metric:
            raise ValueError("metric: a plot needs one for its vertical axis")
        if self.against and self.show != "plot":
            raise ValueError("against: it applies only with show: plot")
        if self.reported:
            if isinstance(self.columns, str):
                raise ValueError("columns: list them, so that each reported figure has its place")
            for title, figures in self.reported.figures.items():
                if len(figures) != len(self.columns):
                    raise ValueError(
                        f"reported.figures: the row {title!r} has {len(figures)} figures for "
                        f"{len(self.columns)} columns. Write null where none was reported"
                    )
        return self

    def metrics(self) -> list[str]:
        """Returns the names of all metrics that the view shows."""
        listed = [
            line for part in (self.rows, self.columns) if not isinstance(part, str) for line in part
        ]
        names = (self.metric, self.against, *(line.metric for line in listed))
        return list(dict.fromkeys(filter(None, names)))


class Presentation(Parameters):
    """What a study asks, and how its page answers. It is stored with the study."""

    question: Text = ""
    """The question that the study answers."""
    views: tuple[View, ...] = Field((), max_length=20)
    """The tables and plots on which the study's page opens, the main one first."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (
            sum(len(view.model_dump_json(exclude_defaults=True)) for view in self.views)
            > _MAX_BYTES
        ):
            raise ValueError(f"views: they are longer than the limit of {_MAX_BYTES:,} characters")
        return self

    def stored(self) -> dict[str, Any] | None:
        """Returns the values that a study's row and its bundle hold, or None if there are none."""
        names = set(Presentation.model_fields)
        return self.model_dump(mode="json", include=names, exclude_defaults=True) or None
