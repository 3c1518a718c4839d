"""Queues the demo page's prediction requests, which the interactive worker answers."""

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Session

from simulators.kinds import UserError
from store.columns import Now
from store.runs import roster
from store.tables import ACTIVE, INTERACTIVE_QUEUE, QUEUED, RUNNING, JsonObject, Prediction

LIFETIME_SECONDS = 600
MAX_WAITING = 50


def ask(session: Session, tab: str, request: JsonObject) -> Prediction:
    """Queues a prediction request, replacing any earlier one from the same browser tab."""
    if not roster.live_workers(session, INTERACTIVE_QUEUE):
        raise UserError("No interactive worker is running. Start `worldlab worker --interactive`.")
    session.execute(
        delete(Prediction).where(or_(Prediction.tab == tab, Prediction.expires_at < Now()))
    )
    if (
        session.scalar(select(func.count()).where(Prediction.status.in_(ACTIVE))) or 0
    ) >= MAX_WAITING:
        raise UserError(
            f"{MAX_WAITING} predictions are waiting, which is the limit. Try again soon."
        )
    prediction = Prediction(tab=tab, request=request, expires_at=Now() + LIFETIME_SECONDS)
    session.add(prediction)
    session.flush()
    return prediction


def find(session: Session, prediction_id: str) -> Prediction | None:
    """Returns the prediction, or None once it has expired or been replaced."""
    alive = select(Prediction).where(Prediction.expires_at > Now())
    return session.scalar(alive.filter_by(id=prediction_id))


def _next(session: Session) -> Prediction | None:
    waiting = select(Prediction).where(Prediction.status == QUEUED, Prediction.expires_at > Now())
    oldest = waiting.order_by(Prediction.expires_at).limit(1)
    return session.scalar(oldest.with_for_update(skip_locked=True))


def claim(session: Session) -> Prediction | None:
    """Marks the oldest waiting prediction as running and returns it, or returns None."""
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
