"""Error handling and set-up that all commands share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from store.database import Database

AsJson = Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")]


@contextmanager
def plain_errors() -> Iterator[None]:
    """Prints an error that the user can fix as one line, and exits with status 2."""
    from simulators.kinds import UserError

    try:
        yield
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    except Exception as error:
        from store import faults

        if not (sentence := faults.explain(error)):
            raise
        typer.echo(f"Error: {sentence}", err=True)
        raise typer.Exit(2) from None


@contextmanager
def opened_lab(*, migrated: bool = True) -> Iterator["Database"]:
    """Yields the lab's database with plugins loaded, and reports errors as `plain_errors` does."""
    from evaluation.plugins.loading import load_plugins
    from store.opening import open_database, read_settings
    from store.redaction import redact_logs

    logging.basicConfig(format="%(asctime)s %(message)s")
    with plain_errors():
        settings = read_settings()
        redact_logs(settings)
        database = open_database(settings, migrated=migrated)
        load_plugins(settings.plugins)
        yield database
