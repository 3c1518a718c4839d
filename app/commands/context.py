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
    from pydantic import ValidationError

    from evaluation.plugins.loading import load_plugins
    from simulators.kinds import UserError
    from store.database import OUTAGES, Database
    from store.faults import explain, file_failure, is_disk_full
    from store.migrating import migrate
    from store.redaction import redact_logs
    from store.settings import Settings

    logging.basicConfig(format="%(asctime)s %(message)s")
    with plain_errors():
        try:
            database = Database(Settings())
            redact_logs(database.settings)
            if migrated:
                migrate(database)
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(
                f"WORLDLAB_{str(problem['loc'][0]).upper()}: {problem['msg']}"
            ) from None
        except OUTAGES as error:
            reason = explain(error) or f"WORLDLAB_DATABASE_URL: cannot open it. {error.orig}"
            raise UserError(reason) from None
        except OSError as error:
            if is_disk_full(error):
                raise file_failure("WORLDLAB_HOME", error) from None
            raise UserError(f"WORLDLAB_HOME: {error}") from None
        load_plugins(database.settings.plugins)
        yield database
