"""Format 1 of a study's bundle. It is public, and does not change when the tables do.

A bundle is a zip file of `MANIFEST`, `RECORDS` as JSON Lines, and the stored files that they name.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from evaluation.declarations.views import Presentation

FORMAT = 1
MAX_SHARDS = 10_000
MANIFEST, RECORDS = "worldlab-bundle.json", "records.jsonl"

Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,199}$")]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Moment = Annotated[float, Field(ge=0, lt=2**33)]
Labels = dict[str, str | int | float]


class _Record(BaseModel):
    model_config = ConfigDict(from_attributes=True, allow_inf_nan=False)


class Shard(_Record):
    """Says which share of a study a bundle holds. Worldlab 0.1 ignores it."""

    key: Name
    """It is equal for all the shards of one study."""
    number: int = Field(ge=1)
    count: int = Field(le=MAX_SHARDS)
    filled: int
    """How many shards have runs. These are the first ones."""
    positions: list[Count]
    """The position in the whole study of each run of the bundle."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.number <= self.filled <= self.count:
            raise ValueError("the shard's number is out of range")
        if self.positions != sorted(set(self.positions)):
            raise ValueError("the positions are out of order")
        return self


class Manifest(_Record):
    format: Literal[1]
    name: str = Field(min_length=1, max_length=80)
    description: str = Field(max_length=2000)
    records: int
    uploads: list[Name]
    shard: Shard | None = None
    presentation: Presentation | None = None
    """The study's question and views. Worldlab 0.1 ignores them."""


class RunRecord(_Record):
    """A run. It comes after the run that it builds on, and its results' records follow it."""

    record: Literal["run"] = "run"
    id: Name
    label: str | None
    spec: dict[str, Any]
    world_key: Name
    model_size: float | None
    status: Literal["succeeded", "failed", "cancelled"]
    archived: bool
    attempt: Count
    error: str | None
    done: Count
    total: Count
    provenance: dict[str, Any]
    created_at: Moment
    started_at: Moment | None
    finished_at: Moment | None
    member: bool = True
    """Whether the run is in the study. If not, it is an ancestor of one of the study's runs."""
    kept: dict[Name, list[Name]] = {}
    """The names of the files in each folder, which lie under `runs/ID/FOLDER/`."""


class MetricRecord(_Record):
    record: Literal["metric"] = "metric"
    diagnostic: str
    number: Count
    name: str
    split: str
    labels: Labels
    value: float | None
    low: float | None
    high: float | None
    n: Count
    note: str | None
    errors: list[float | None] | None = None


class ItemRecord(_Record):
    record: Literal["item"] = "item"
    id: str
    diagnostic: str
    split: str
    labels: Labels
    verdict: str
    score: float | None
    error: float | None
    prompt: str
    gold: Any
    output: str
    data: dict[str, Any]


class _FigureData(BaseModel):
    model_config = ConfigDict(extra="allow")

    title: str


class FigureRecord(_Record):
    record: Literal["figure"] = "figure"
    name: str
    data: _FigureData


class UnitResultRecord(_Record):
    record: Literal["finding"] = "finding"
    diagnostic: str
    units: dict[str, Any]


class LogRecord(_Record):
    record: Literal["log"] = "log"
    at: Moment
    message: str


Result = MetricRecord | ItemRecord | FigureRecord | UnitResultRecord | LogRecord
RECORD = TypeAdapter[RunRecord | Result](
    Annotated[RunRecord | Result, Field(discriminator="record")]
)
