"""Tokens, workers' devices, and what a team needs to know of a run."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
        sa.UniqueConstraint("hash", name="uq_tokens_hash"),
    )
    op.add_column("runs", sa.Column("launched_by", sa.Text()))
    op.add_column("runs", sa.Column("launch_key", sa.Text()))
    op.add_column(
        "runs", sa.Column("archived", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("runs", sa.Column("cpu_gb", sa.Double()))
    op.add_column("runs", sa.Column("gpu_gb", sa.Double()))
    op.create_index("ix_runs_launch_key", "runs", ["launch_key"], unique=True)
    op.add_column("workers", sa.Column("device", sa.Text(), nullable=False, server_default="cpu"))
    op.add_column(
        "workers", sa.Column("memory_gb", sa.Double(), nullable=False, server_default="0")
    )
