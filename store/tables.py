"""The schema. A change here needs a migration; a test fails if the two drift apart."""

import secrets
from typing import Any, ClassVar

from sqlalchemy import ForeignKey, Index, MetaData, UniqueConstraint, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from store.columns import CleanFloat, CleanJson, CleanText, Now

QUEUED, RUNNING = "queued", "running"
SUCCEEDED, FAILED, CANCELLED = "succeeded", "failed", "cancelled"
STATUSES = (QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED)
ACTIVE = (QUEUED, RUNNING)

RUNS_QUEUE, INTERACTIVE_QUEUE = "runs", "interactive"

UNSCORED = "1"
"""The `score_group` of runs without a score, which sorts after every other."""

JsonObject = dict[str, Any]


def new_id() -> str:
    # The letter keeps YAML and spreadsheets from reading an id as a number.
    return secrets.choice("ghjkmnpqrstvw") + secrets.token_hex(5)


def _of_run(*, primary_key: bool = False, index: bool = False) -> Any:
    key = ForeignKey("runs.id", ondelete="CASCADE")
    return mapped_column(key, primary_key=primary_key, index=index)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: CleanText, float: CleanFloat, JsonObject: CleanJson}


class Study(Base):
    """A named group of runs that were launched together."""

    __tablename__ = "studies"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    name: Mapped[str]
    description: Mapped[str]
    created_at: Mapped[float] = mapped_column(default=Now())
    served_at: Mapped[float] = mapped_column(default=Now())
    """When a worker last took one of its runs. The study that has waited longest goes next."""
    imported: Mapped[bool] = mapped_column(default=False, server_default=false())
    shard_key: Mapped[str | None] = mapped_column(index=True, unique=True)
    """If it was merged from shards, the key that all of their bundles carry."""
    presentation: Mapped[JsonObject | None]
    """The `question` and the `views` that its spec declared, if any."""


class Run(Base):
    """One experiment: its spec, its place in the queue, its progress and its outcome."""

    __tablename__ = "runs"
    __table_args__ = (
        Index(None, "world_key", "archived", "number"),
        # Without this one, SQLite finds a study's runs in a world through the index above.
        Index(None, "study_id", "archived", "world_key"),
        # With these, the run list counts, skips and sorts without reading a run's wide row.
        # None begins with `archived`, or SQLite would choose it for every query.
        Index(None, "number", "archived", "study_id"),
        Index(None, "status", "archived", "number", "study_id"),
        Index(None, "score_group", "score", "number", "archived"),
    )

    number: Mapped[int] = mapped_column(primary_key=True)
    """A counter that gives the order in which runs were launched."""
    id: Mapped[str] = mapped_column(unique=True)
    study_id: Mapped[str | None] = mapped_column(ForeignKey("studies.id"))
    parent_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id"), index=True)
    label: Mapped[str | None]
    spec: Mapped[JsonObject]
    launched_by: Mapped[str | None]
    launch_key: Mapped[str | None] = mapped_column(index=True, unique=True)
    """The idempotency key, set on a launch's first run so that a repeat launches nothing."""
    archived: Mapped[bool] = mapped_column(default=False, server_default=false())
    imported: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether its results came from another lab."""
    shard: Mapped[int | None]
    shard_position: Mapped[int | None]
    """If it came from a shard, that shard's number, and the run's position in the whole study."""
    cpu_gb: Mapped[float | None]
    gpu_gb: Mapped[float | None]
    """The least memory that the run needs on each device, once a worker has estimated it."""

    # Derived from the spec and its ancestors', so that tables need not read specs.
    world_key: Mapped[str]
    world_label: Mapped[str]
    model_label: Mapped[str]
    model_caveat: Mapped[str]
    method_label: Mapped[str]
    method_caveat: Mapped[str]
    diagnostics: Mapped[str]
    """The kinds of the run's diagnostics, each with a space on either side."""
    configuration_key: Mapped[str] = mapped_column("recipe", key="configuration_key", index=True)
    """A key that is equal for runs that differ only in their seeds."""
    seeds: Mapped[str]
    model_size: Mapped[float | None]

    # Derived from its metrics by `store.runs.scores`.
    score: Mapped[float | None]
    score_group: Mapped[str] = mapped_column(server_default=UNSCORED)
    """A key that is equal for runs whose scores may be ranked together."""

    status: Mapped[str] = mapped_column(default=QUEUED)
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    worker_id: Mapped[str | None]
    lease_until: Mapped[float | None]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    error: Mapped[str | None]

    stage: Mapped[str | None]
    done: Mapped[int] = mapped_column(default=0)
    total: Mapped[int] = mapped_column(default=0)
    seconds_left: Mapped[float | None]
    """The estimated time left in the current stage."""
    provenance: Mapped[JsonObject] = mapped_column(default=dict)
    files: Mapped[JsonObject] = mapped_column(default=dict)
    """Maps the name of each stored folder, such as `weights`, to its path in the run's folder."""

    created_at: Mapped[float] = mapped_column(default=Now())
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    updated_at: Mapped[float] = mapped_column(default=Now(), onupdate=Now(), index=True)


class UnitResult(Base):
    """The outcomes of some finished units of a diagnostic's work, from which a run can resume."""

    __tablename__ = "findings"

    number: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = _of_run(index=True)
    diagnostic: Mapped[str]
    units: Mapped[JsonObject]


class Item(Base):
    """One test item of a run, with the model's output and the verdict on it."""

    __tablename__ = "items"
    __table_args__ = (UniqueConstraint("run_id", "diagnostic", "labels_key", "id"),)

    run_id: Mapped[str] = _of_run(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    """The item's position in the run, counted from 1."""
    id: Mapped[str]
    diagnostic: Mapped[str]
    split: Mapped[str]
    labels: Mapped[JsonObject]
    labels_key: Mapped[str]
    verdict: Mapped[str]
    score: Mapped[float | None]
    error: Mapped[float | None]
    prompt: Mapped[str]
    gold: Mapped[Any] = mapped_column(CleanJson)
    output: Mapped[str]
    data: Mapped[JsonObject]


class Metric(Base):
    """One metric of a run on one split, with its interval from `low` to `high`."""

    __tablename__ = "metrics"

    run_id: Mapped[str] = _of_run(primary_key=True)
    diagnostic: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    split: Mapped[str]
    labels: Mapped[JsonObject]
    labels_key: Mapped[str]
    """The labels as sorted JSON. It is empty for a headline metric, which has no labels."""
    value: Mapped[float | None]
    low: Mapped[float | None]
    high: Mapped[float | None]
    n: Mapped[int]
    note: Mapped[str | None]
    errors: Mapped[list[float | None] | None] = mapped_column(CleanJson, deferred=True)
    """Each item's error, if the metric counts the items that lie within a tolerance."""


class Figure(Base):
    __tablename__ = "figures"

    run_id: Mapped[str] = _of_run(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    data: Mapped[JsonObject]


class LogLine(Base):
    __tablename__ = "log_lines"

    number: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = _of_run(index=True)
    at: Mapped[float] = mapped_column(default=Now())
    message: Mapped[str]


class Share(Base):
    """A read-only link to a run or a study."""

    __tablename__ = "shares"

    token: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str | None] = _of_run(index=True)
    study_id: Mapped[str | None] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"))
    created_at: Mapped[float] = mapped_column(default=Now())


class Worker(Base):
    """A worker process, which counts as alive until `alive_until` unless it reports again."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    alive_until: Mapped[float]
    device: Mapped[str] = mapped_column(server_default="cpu")
    memory_gb: Mapped[float] = mapped_column(server_default="0")
    plugin_kinds: Mapped[str] = mapped_column(server_default="")
    """The keys of the plugins' kinds that it can run, with spaces between them."""
    plugin_failures: Mapped[JsonObject | None]
    """Why each plugin that it could not import failed, by the plugin's name."""


class Token(Base):
    """A sign-in token, of which only the hash is stored."""

    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float] = mapped_column(default=Now())


class Prediction(Base):
    """A request from the demo page. It expires, and the same tab's next request replaces it."""

    __tablename__ = "predictions"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    tab: Mapped[str] = mapped_column(index=True)
    request: Mapped[JsonObject]
    status: Mapped[str] = mapped_column(default=QUEUED)
    result: Mapped[JsonObject] = mapped_column(default=dict)
    expires_at: Mapped[float]
