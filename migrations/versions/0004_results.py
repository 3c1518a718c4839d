"""Lets tables count baselines at any tolerance, and find a world's runs quickly."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("metrics", sa.Column("errors", sa.JSON(), nullable=True))
    op.create_index("ix_runs_recipe", "runs", ["recipe"])
    for columns in (["world_key", "archived", "number"], ["study_id", "archived", "world_key"]):
        op.create_index(f"ix_runs_{'_'.join(columns)}", "runs", columns)
