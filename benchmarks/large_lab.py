"""Fills a lab with many copies of one real run, varied as the runs of a real lab are.

A study is a table of 5 models and 4 methods with 5 seeds, and its last method builds on the run
of the one before. A tenth of the runs are in studies with 50 seeds. Some runs are in no study,
some have failed and some are archived. Half are in one world, and the rest in 19 others.
"""

import shutil
import threading
from pathlib import Path

from sqlalchemy import Connection, MetaData, func, select, text
from sqlalchemy.schema import AddConstraint, DropConstraint

from benchmarks import servers
from evaluation.specs import StudySpec
from store.database import Database
from store.migrating import migrate
from store.runs import launching, scores
from store.settings import Settings
from store.tables import Base, Item
from workers import runner

ITEMS_EACH, STUDY_RUNS, WORLDS = 50, 100, 20
_SPLITS, _MODELS, _METHODS = 5, 5, 4
_RESULTS = ("metrics", "figures", "log_lines", "items")


def opened(folder: Path, postgres: servers.Server | None, runs: int) -> Database:
    """Returns a lab with this many runs on Postgres or SQLite, and fills it on first use."""
    name = f"{'postgres' if postgres else 'sqlite'}_{runs}"
    home, url = folder / name, f"{postgres.url}/{name}" if postgres else None
    is_filled = (home / "filled").exists()
    if not is_filled:
        shutil.rmtree(home, ignore_errors=True)
        url = servers.new_database(postgres, name) if postgres else None
    settings = Settings(home=home, database_url=url, broker_url=None, require_sign_in=True)
    database = Database(settings)
    if not is_filled:
        migrate(database)
        _fill(database, runs)
        (home / "filled").touch()
    return database


def _fill(database: Database, runs: int) -> None:
    grid = {"world": "point_mass", "models": [{"kind": "baseline"}]}
    grid |= {"diagnostics": [{"kind": "accuracy", "n": ITEMS_EACH // _SPLITS}]}
    launching.launch(database, StudySpec.model_validate({"name": "Real", "grid": grid}))
    runner.drain(database, "benchmark", threading.Event())
    database.engine.dispose()  # SQLite leaves its log only if no other connection is open
    with database.engine.connect() as connection:
        if database.is_sqlite:
            for pragma in ("journal_mode=OFF", "synchronous=OFF", "foreign_keys=OFF"):
                connection.connection.cursor().execute(f"PRAGMA {pragma}")
        else:
            connection.execute(text("SET idle_in_transaction_session_timeout = 0"))
            connection.execute(text("SET maintenance_work_mem = '1GB'"))
            connection.execute(text("SET session_replication_role = replica"))  # skips key checks
        _copy_runs(connection, runs)
        for table in _RESULTS:
            _copy_results(connection, table)
        scores.refresh(connection)
        assert connection.scalar(select(func.count()).select_from(Item)) == runs * ITEMS_EACH
        connection.commit()
    if not database.is_sqlite:  # as autovacuum would in time; nothing analyses a lab on SQLite
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as admin:
            admin.execute(text("SELECT setval('runs_number_seq', :last)"), {"last": runs})
            admin.execute(text("VACUUM ANALYZE"))
    database.engine.dispose()


def _copy(connection: Connection, table: str, source: str, **changes: str | None) -> None:
    """Inserts a modified copy of each row of `source`, in which the original is aliased `o`.

    `changes` maps columns to SQL expressions. None leaves a column out.
    """
    columns = Base.metadata.tables[table].columns
    values = {f'"{c.name}"': changes.get(c.key, f'o."{c.name}"') for c in columns}
    given = {name: value for name, value in values.items() if value}
    query = f"SELECT {', '.join(given.values())} FROM {source}"
    connection.execute(text(f"INSERT INTO {table} ({', '.join(given)}) {query}"))


def _copy_runs(connection: Connection, runs: int) -> None:
    study = f"CASE WHEN n % 10000 < 1000 THEN n / 1000 * 10 ELSE n / {STUDY_RUNS} END"
    numbers = f"SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {runs - 1}"
    connection.execute(
        text(
            f"CREATE TEMPORARY TABLE copies AS WITH RECURSIVE numbers(n) AS ({numbers}) "
            f"SELECT n, {study} AS study, n % {_MODELS} AS model, "
            f"n / {_MODELS} % {_METHODS} AS method, 'r' || n AS run, "
            "(n * 7919 % 1009 + 1) / 1009.0 AS skill FROM numbers"
        )
    )
    _copy(
        connection, "studies", "(SELECT DISTINCT study FROM copies) c, studies o",
        id="'s' || study", name="'Study ' || study", created_at="o.created_at - 1e4 + study",
    )  # fmt: skip
    world = f"(CASE WHEN study % 2 = 1 THEN 0 ELSE 1 + study / 2 % {WORLDS - 1} END)"
    _copy(
        connection, "runs", "copies CROSS JOIN runs o WHERE n > 0",
        number="n + 1", id="run", study_id="CASE WHEN study % 50 <> 25 THEN 's' || study END",
        parent_id=f"CASE WHEN method = {_METHODS - 1} THEN 'r' || (n - {_MODELS}) END",
        world_key=f"'w' || {world}", world_label=f"'World ' || {world}",
        model_label="'Model ' || (study % 7) || '.' || model", model_size="1e8 * (1 << model)",
        method_label="'Method ' || method", configuration_key="study || '/' || model || method",
        seeds=f"CAST((n - study * {STUDY_RUNS}) / {_MODELS * _METHODS} AS TEXT)",
        status="CASE WHEN n % 97 = 0 THEN 'failed' ELSE o.status END",
        archived="study % 40 = 13", updated_at="0",
    )  # fmt: skip
    connection.execute(
        text("DELETE FROM studies WHERE id NOT IN (SELECT coalesce(study_id, '') FROM runs)")
    )


def _copy_results(connection: Connection, name: str) -> None:
    """Gives every copied run the rows that the real run has in this table."""
    connection.execute(text(f"CREATE TEMPORARY TABLE original AS SELECT * FROM {name}"))
    keys = []
    if connection.dialect.name == "postgresql":  # which builds an index faster than it fills one
        schema = MetaData()
        schema.reflect(connection, only=[name])
        constraints = schema.tables[name].constraints
        keys = [key for key in constraints if str(key.name).startswith(("pk", "uq"))]
        for key in keys:
            connection.execute(DropConstraint(key))
        connection.execute(text(f"TRUNCATE {name}"))
        _copy(connection, name, "original o")
    # Each model has its own metrics, and the baselines beside it are the same for all.
    factor = "CASE WHEN o.labels_key = '' THEN skill ELSE 1 END"
    changes: dict[str, dict[str, str | None]] = {
        "metrics": {end: f"o.{end} * {factor}" for end in ("value", "low", "high")},
        "log_lines": {"number": None},
    }
    # A run's rows lie together, as they do where a few workers write at a time.
    source = "copies CROSS JOIN original o WHERE copies.n > 0"
    if keys:
        source = "copies, LATERAL (SELECT * FROM original WHERE copies.n > 0 OFFSET 0) o"
    _copy(connection, name, source, run_id="run", **changes.get(name, {}))
    for key in keys:
        connection.execute(AddConstraint(key))
    connection.execute(text("DROP TABLE original"))
