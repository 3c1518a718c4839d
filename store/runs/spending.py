"""Continues a run with a higher spending limit.

The new limit is stored beside the run's work. Its spec, and so what it is pooled with, stays as it
was launched.
"""

import math

from sqlalchemy import delete
from sqlalchemy.orm import Session

from simulators.kinds import UserError
from simulators.spelling import respell
from store.runs import launching, lifecycle
from store.settings import Settings
from store.tables import UnitResult

RAISED_LIMIT = "spending limit"
"""The name of the stored work whose one unit, `limit`, holds the latest limit."""
STOPPED = "stopped_at_spend_limit"
"""The provenance key that says whether the last attempt stopped at its limit."""


def money(amount: float, currency: str) -> str:
    """Writes an amount in hundredths, or with three significant digits if it is below 1."""
    decimals = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    whole, _, fraction = f"{amount:,.{decimals}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2, '0')} {currency}"


def read_limit(typed: str) -> float:
    """Reads an amount as people type it. Raises UserError if it is none."""
    try:
        return float(respell("spend_limit", typed, float))
    except ValueError as error:
        is_explained = str(error).startswith("spend_limit")
        plain = f"spend_limit: write a number without a currency, not {typed[:40]!r}"
        raise UserError(str(error) if is_explained else plain) from None


def continue_run(session: Session, settings: Settings, run_id: str, limit: float) -> None:
    """Queues a failed or cancelled run again, with a limit for all its attempts together."""
    run = lifecycle.run_to_change(session, run_id)
    model = launching.ancestry(session, run_id)[0].spec["model"]
    if model["kind"] != "endpoint":
        raise UserError("spend_limit: this run uses no endpoint, so it spends nothing")
    server = settings.endpoint(model["name"])
    server.check_spend_limit(limit)
    spent = run.provenance.get("spent", 0)
    passed = max(spent, run.provenance["spend_limit"]) if run.provenance.get(STOPPED) else spent
    if not passed < limit < math.inf:
        raise UserError(
            f"spend_limit: must be above {money(passed, server.currency)}, as it includes what "
            "the run has already spent"
        )
    lifecycle.retry(session, run_id)
    store_limit(session, run_id, limit)
    run.provenance = run.provenance | {"spend_limit": limit, STOPPED: False}
    lifecycle.log(session, run_id, f"The spending limit is now {money(limit, server.currency)}")


def store_limit(session: Session, run_id: str, limit: float) -> None:
    """Stores a limit that takes the place of the one in the run's spec."""
    session.execute(delete(UnitResult).filter_by(run_id=run_id, diagnostic=RAISED_LIMIT))
    session.add(UnitResult(run_id=run_id, diagnostic=RAISED_LIMIT, units={"limit": limit}))
