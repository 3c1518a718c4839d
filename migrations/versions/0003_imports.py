"""Marks what came from another lab."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("studies", "runs"):
        op.add_column(
            table, sa.Column("imported", sa.Boolean(), nullable=False, server_default=sa.false())
        )
