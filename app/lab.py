"""What request handlers share: the lab's services, and look-ups that answer 404."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from sqlalchemy.orm import Session

from app.guard import user_of
from app.live import Changes
from app.rates import Rates
from evaluation.specs import RunSpec, StudySpec
from simulators.kinds import UserError
from simulators.worlds import Json, World
from store import launching, queries
from store.database import Database
from store.launching import Origin
from store.tables import Run, Study
from workers.broker import Broker
from workers.reconciler import Reconciler


class Lab:
    def __init__(self, database: Database, *, exposed: bool) -> None:
        self.database, self.settings = database, database.settings
        self.sign_in = bool(exposed or self.settings.public_url or self.settings.require_sign_in)
        self.rates = Rates(behind_proxy=bool(self.settings.public_url))
        self.broker = Broker(database.settings)
        self.reconciler = Reconciler(database, self.broker)
        self.changes = Changes(database)

    def drawn(self, world: World, draw: Callable[[World], Json]) -> Json:
        """A picture of the world. Results stay readable without it, should its file be missing."""
        with suppress(UserError):
            return draw(launching.opened(self.settings, world))
        return None

    def launch(self, spec: RunSpec | StudySpec, origin: Origin) -> list[Run]:
        runs = launching.launch(self.database, spec, origin)
        self.reconciler.nudge()
        return runs

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction after whose commit a worker is woken, if one is wanted."""
        with self.database.write() as session:
            yield session
        self.reconciler.nudge()


def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]


def _session(lab: TheLab) -> Iterator[Session]:
    with lab.database.read() as session:
        yield session


Reader = Annotated[Session, Depends(_session, scope="function")]


def origin_of(request: Request, key: str | None) -> Origin:
    user = user_of(request)
    return Origin(user.name if user else None, key or None)


def existing_run(session: Session, run_id: str) -> Run:
    if run := queries.find_run(session, run_id):
        return run
    raise HTTPException(404, "There is no such run.")


def existing_study(session: Session, study_id: str | None) -> Study:
    if study := study_id and session.get(Study, study_id):
        return study
    raise HTTPException(404, "There is no such study.")
