"""Queues the requests of the demo and the explorer, which the interactive worker answers."""

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Session

from simulators.kinds import UserError
from store.columns import Now
from store.database import Database
from store.runs import roster
from store.tables import ACTIVE, INTERACTIVE_QUEUE, QUEUED, RUNNING, JsonObject, Prediction

LIFETIME_SECONDS = 600
MAX_WAITING = 50
MAX_WAITING_FOR_GUESTS = 10
"""A share link adds no request beyond this many, so that its visitors cannot fill the queue."""
_WAITING = select(Prediction).where(Prediction.status == QUEUED, Prediction.expires_at > Now())


def require_worker(session: Session) -> None:
    if not roster.live_workers(session, INTERACTIVE_QUEUE):
        raise UserError("No interactive worker is running. Start `worldlab worker --interactive`.")


def _make_room(session: Session, tab: str, limit: int) -> None:
    """Deletes the tab's request and all expired ones. Raises UserError if none can be added."""
    require_worker(session)
    session.execute(
        delete(Prediction).where(or_(Prediction.tab == tab, Prediction.expires_at < Now()))
    )
    if (session.scalar(select(func.count()).where(Prediction.status.in_(ACTIVE))) or 0) >= limit:
        raise UserError(f"{limit} predictions are waiting, which is the limit. Try again soon.")


def ask(session: Session, tab: str, request: JsonObject) -> Prediction:
    """Queues a prediction request, replacing any earlier one from the same browser tab."""
    _make_room(session, tab, MAX_WAITING)
    prediction = Prediction(tab=tab, request=request, expires_at=Now() + LIFETIME_SECONDS)
    session.add(prediction)
    session.flush()
    return prediction


def ask_by_key(database: Database, key: str, request: JsonObject, limit: int) -> None:
    """Queues a request whose id follows from its content, so that all who ask share one answer.

    An earlier request with that id is queued again. If a worker is still at it, its answer counts.
    """
    row = {"id": key, "tab": key, "request": request, "expires_at": Now() + LIFETIME_SECONDS}
    with database.write() as session:
        _make_room(session, key, limit)
        session.execute(database.insert(Prediction).values(row).on_conflict_do_nothing())


def find(session: Session, prediction_id: str) -> Prediction | None:
    """Returns the prediction, or None once it has expired or been replaced."""
    alive = select(Prediction).where(Prediction.expires_at > Now())
    return session.scalar(alive.filter_by(id=prediction_id))


def is_waiting(session: Session) -> bool:
    """Returns whether a request waits. It takes no lock, so a worker can ask often."""
    return session.scalar(_WAITING.with_only_columns(Prediction.id).limit(1)) is not None


def _next(session: Session) -> Prediction | None:
    is_step = Prediction.id == Prediction.tab  # as `ask_by_key` stores it
    oldest = _WAITING.order_by(is_step, Prediction.expires_at).limit(1)
    return session.scalar(oldest.with_for_update(skip_locked=True))


def claim(session: Session) -> Prediction | None:
    """Marks the oldest waiting prediction as running and returns it, or returns None.

    The demo's come before the explorer's steps, each of which may load a model and fit a probe.
    """
    if prediction := _next(session):
        prediction.status = RUNNING
    return prediction


def finish(session: Session, prediction_id: str, status: str, result: JsonObject) -> None:
    session.execute(
        update(Prediction).filter_by(id=prediction_id).values(status=status, result=result)
    )


def wakeups_needed(session: Session) -> int:
    """Returns how many wake-up messages to send: 1 if a prediction is waiting, and else 0."""
    return int(_next(session) is not None)
