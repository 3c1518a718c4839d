"""Opens the lab for the command line and the library, with errors that name the setting."""

from pydantic import ValidationError

from simulators.kinds import UserError
from store.database import OUTAGES, Database
from store.faults import explain, file_failure, is_disk_full
from store.migrating import migrate
from store.settings import Settings


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"WORLDLAB_{str(problem['loc'][0]).upper()}: {problem['msg']}") from None


def open_database(settings: Settings, *, migrated: bool = True) -> Database:
    try:
        database = Database(settings)
        if migrated:
            migrate(database)
    except OUTAGES as error:
        reason = explain(error) or f"WORLDLAB_DATABASE_URL: cannot open it. {error.orig}"
        raise UserError(reason) from None
    except OSError as error:
        if is_disk_full(error):
            raise file_failure("WORLDLAB_HOME", error) from None
        raise UserError(f"WORLDLAB_HOME: {error}") from None
    return database
