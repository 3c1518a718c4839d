"""The operator's commands: tokens, migration, backups and a worker's health."""

import socket
from pathlib import Path
from typing import Annotated

import typer

from app.commands.context import opened_lab

commands = typer.Typer()
token = typer.Typer(help="Make, list and revoke the tokens that sign in.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="Who uses it. Runs are recorded under this name.")]


@token.command("create")
def create_token(name: Name) -> None:
    """Print a new token. It is stored only as a hash, so it cannot be shown again."""
    from store import tokens

    with opened_lab() as database:
        with database.write() as session:
            secret = tokens.create(session, name)
        typer.echo(secret)


@token.command("list")
def list_tokens() -> None:
    """Print each token's name, and when it was made."""
    from app.formats import moment
    from store import tokens

    with opened_lab() as database, database.read() as session:
        for row in tokens.list_all(session):
            typer.echo(f"{row.name}\t{moment(row.created_at)}")


@token.command("revoke")
def revoke_token(name: Name) -> None:
    """End a token's access at once, its open pages included."""
    from store import tokens

    with opened_lab() as database, database.write() as session:
        tokens.revoke(session, name)


@commands.command()
def migrate() -> None:
    """Bring the database up to date, and do nothing else."""
    with opened_lab():
        typer.echo("The database is up to date.")


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The zip file to create.")],
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Save the rest if the storage has lost files.")
    ] = False,
) -> None:
    """Save the whole lab, with its weights and uploads. It may go on working meanwhile."""
    from store.archives import backups

    with opened_lab() as database:
        count = backups.back_up(database, file, allow_missing=allow_missing)
        typer.echo(f"Saved {count:,} runs to {file}.")


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `worldlab backup`.")],
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Restore the rest if the backup lacks files.")
    ] = False,
) -> None:
    """Fill an empty lab from a backup, on any database and storage."""
    from store.archives import backups

    with opened_lab() as database:
        count = backups.restore(database, file, allow_missing=allow_missing)
        typer.echo(f"Restored {count:,} runs.")


@commands.command()
def health() -> None:
    """Exit with 0 if a worker on this host is reporting to the lab."""
    from store.runs import roster

    with opened_lab(migrated=False) as database, database.read() as session:
        hosts = {worker.id.rpartition("-")[0] for worker, _ in roster.live_workers(session, None)}
    if socket.gethostname() not in hosts:
        typer.echo("No worker on this host is reporting.", err=True)
        raise typer.Exit(1)
