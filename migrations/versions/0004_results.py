"""Lets tables count baselines at any tolerance, and pages find, count and sort runs quickly."""

import sqlalchemy as sa
from alembic import op

from store.runs import scores

revision = "0004"
down_revision = "0003"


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
    scores.refresh(op.get_bind())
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
