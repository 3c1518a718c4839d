"""The services that request handlers share, and look-ups that raise a 404 error."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from sqlalchemy.orm import Session

from app.guard import user_of
from app.live import Changes
from app.pool.lanes import LAUNCHES, Pool
from app.pool.pictures import Pictures
from app.pool.readers import Readers, release_connection
from app.rates import Rates
from evaluation.plugins.loading import load_plugins
from evaluation.specs import RunSpec, StudySpec
from evaluation.studies import bundled, questions
from evaluation.studies.groups import GROUPS
from store import queries
from store.database import Database
from store.runs import launching, planning, preparing
from store.runs.launching import Origin
from store.runs.preparing import Options
from store.tables import Run, Study
from workers.broker import Broker
from workers.reconciler import Reconciler


class Lab:
    """The services of one web process, such as its database, broker and process pool."""

    def __init__(self, database: Database, *, exposed: bool, pool: Pool) -> None:
        self.database, self.settings = database, database.settings
        load_plugins(self.settings.plugins)
        self.sign_in = bool(exposed or self.settings.public_url or self.settings.require_sign_in)
        self.rates = Rates(behind_proxy=bool(self.settings.public_url))
        self.broker = Broker(database.settings)
        self.reconciler = Reconciler(database, self.broker)
        self.changes = Changes(database)
        self.pool, self.readers = pool, Readers(database)
        self.pictures = Pictures(self.pool, self.settings)

    def launch(
        self, spec: RunSpec | StudySpec, origin: Origin, options: Options | None = None
    ) -> list[Run]:
        release_connection()
        options = options or Options()
        if origin.key and options.smoke:  # the real launch is no repeat of its smoke run
            origin = replace(origin, key=f"{origin.key} smoke")
        planner = partial(self.pool.run, LAUNCHES, preparing.plan, options)  # type: ignore[call-arg]
        runs = launching.launch(self.database, spec, origin, planner)
        self.reconciler.nudge()
        return runs

    def bundled_studies(self) -> dict[str, Any]:
        """Returns the values of the templates that list the questions and bundled studies."""
        lacking = {name: preparing.lacking(self.settings, s) for name, s in bundled().items()}
        incomplete = (name for name in lacking if lacking[name])
        blocked = {n for n in incomplete if preparing.lacks_all(self.settings, bundled()[n])}
        listed = {"questions": questions(), "bundled": bundled(), "groups": GROUPS}
        return {**listed, "lacking": lacking, "blocked": blocked}

    def report_spec(self, spec: RunSpec) -> RunSpec:
        """Returns the spec with every report-card diagnostic that applies to it."""
        with self.database.read() as session:
            parents = launching.parents(session, planning.parent_ids(spec))
        return self.pool.run(LAUNCHES, planning.report_spec, spec, parents)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yields a write transaction, and afterwards wakes a worker if a run is waiting."""
        with self.database.write() as session:
            yield session
        self.reconciler.nudge()


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]


async def _session(lab: TheLab) -> AsyncIterator[Session]:
    async with lab.readers.session() as session:
        yield session


Reader = Annotated[Session, Depends(_session, scope="function")]
"""A handler's read session. Its connection is released before rendering or using the pool."""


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
