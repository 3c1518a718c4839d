"""Lets tables count baselines at any tolerance, and pages find, count and sort runs quickly."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_SCORES = sa.text(
    """
    SELECT runs.number, world_key, world_label, spec, provenance,
        diagnostic, name, split, labels_key, n, value
    FROM runs JOIN metrics ON run_id = runs.id AND metrics.number = 0
    WHERE value IS NOT NULL
        AND substr(diagnostics, 1, length(diagnostic) + 2) = ' ' || diagnostic || ' '
    """
).columns(spec=sa.JSON, provenance=sa.JSON)


def upgrade() -> None:
    op.add_column("metrics", sa.Column("errors", sa.JSON(), nullable=True))
    op.create_index("ix_runs_recipe", "runs", ["recipe"])
    op.add_column("runs", sa.Column("score", sa.Double(), nullable=True))
    op.add_column("runs", sa.Column("score_group", sa.Text(), nullable=False, server_default="1"))
    op.add_column(
        "workers", sa.Column("plugin_kinds", sa.Text(), nullable=False, server_default="")
    )
    op.add_column("workers", sa.Column("plugin_failures", sa.JSON(), nullable=True))
    op.add_column("studies", sa.Column("shard_key", sa.Text(), nullable=True))
    op.add_column("studies", sa.Column("presentation", sa.JSON(), nullable=True))
    op.create_index("ix_studies_shard_key", "studies", ["shard_key"], unique=True)
    op.add_column("runs", sa.Column("shard", sa.Integer(), nullable=True))
    op.add_column("runs", sa.Column("shard_position", sa.Integer(), nullable=True))
    _copy_scores()
    op.drop_index("ix_metrics_name_split_labels_key", "metrics")
    for column in ("world_key", "study_id", "status"):  # each begins one of the indexes below
        op.drop_index(f"ix_runs_{column}", "runs")
    for columns in (
        ["world_key", "archived", "number"],
        ["study_id", "archived", "world_key"],
        ["number", "archived", "study_id"],
        ["status", "archived", "number", "study_id"],
        ["score_group", "score", "number", "archived"],
    ):
        op.create_index(f"ix_runs_{'_'.join(columns)}", "runs", columns)


def _copy_scores() -> None:
    """Copies each run's first metric to its row, by the rules of Worldlab 0.2."""
    connection = op.get_bind()
    changes = [
        {"run": row.number, "score": row.value, "key": _score_group(row)}
        for row in connection.execute(_SCORES)
    ]
    if changes:
        statement = "UPDATE runs SET score = :score, score_group = :key WHERE number = :run"
        connection.execute(sa.text(statement), changes)


def _score_group(row: Any) -> str:
    first = row.spec["diagnostics"][0]
    settings = {name: value for name, value in first.items() if name not in ("splits", "recheck")}
    versions = row.provenance.get("scorers")
    scorer = str(versions.get(row.diagnostic, "1.1")) if isinstance(versions, dict) else "1.1"
    test = row.world_key, settings, scorer, row.name, row.split, row.labels_key, row.n
    digest = hashlib.sha256(json.dumps(test, sort_keys=True).encode()).hexdigest()[:16]
    return f"0 {row.world_label[:40]} {digest}"
