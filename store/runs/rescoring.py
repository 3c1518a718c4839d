"""Decides whether a run's stored replies can be scored again, and launches the run that does so."""

from dataclasses import dataclass

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from evaluation.kinds import Diagnostic
from evaluation.lineage import Lineage
from evaluation.methods.zero_shot import ZeroShot
from evaluation.rescoring import CUT_OFF
from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec, stored_lineage, stored_spec
from simulators.kinds import Ability
from store import scorers
from store.database import Database
from store.runs import launching
from store.runs.launching import Origin
from store.runs.lifecycle import WrongStatus
from store.tables import ACTIVE, SUCCEEDED, Item, Metric, Run

PROVENANCE_KEY = "rescored_from"
"""The provenance key that holds the id of the run whose replies were scored again."""


@dataclass(frozen=True)
class RescoreOffer:
    """The options for a run whose scorers have changed. Diagnostics are named by their titles."""

    rescorable: list[str]
    obstacles: dict[str, str]
    """For each of the other changed diagnostics, why it must be run again."""
    rescored_as: str | None
    """The id of a run that scores these replies with today's scorers, or soon will."""


def obstacles(session: Session, run: Run) -> dict[str, str | None]:
    """Returns, for each kind of diagnostic, why its replies cannot be scored again, or None."""
    ancestry = launching.ancestry(session, run.id)
    lineage = stored_lineage(ancestry)
    return {
        diagnostic.kind: _obstacle(session, run, lineage, diagnostic)
        for diagnostic in lineage.specs[-1].diagnostics
    }


def _obstacle(session: Session, run: Run, lineage: Lineage, diagnostic: Diagnostic) -> str | None:
    world, version = (
        lineage.specs[-1].world,
        scorers.stored_version(run.provenance, diagnostic.key()),
    )
    reads_differently = world.results_version() != world.scorer_version
    if reads_differently and not version.startswith(f"{world.results_version()}."):
        return "its world's file is now read differently, so its items may have changed"
    if not diagnostic.stores_replies:
        return "it needs more of the model than the stored replies"
    # Zero-shot asks a model in the way that the method before it did.
    methods = [method for method in lineage.methods if not isinstance(method, ZeroShot)]
    if methods and methods[-1].scaffolded:
        return f"{methods[-1].title} put each answer together in steps that were not all stored"
    if missing := _missing_replies(session, run, lineage.specs[-1], diagnostic):
        return f"{missing:,} of its replies are not stored, as happens in a trimmed bundle"
    if scorers.PROVENANCE_KEY not in run.provenance:
        return _first_release_obstacle(session, run, lineage, diagnostic)
    return None


def _first_release_obstacle(
    session: Session, run: Run, lineage: Lineage, diagnostic: Diagnostic
) -> str | None:
    """Returns why replies that Worldlab 0.1 stored may differ from today's, or None."""
    root, world = lineage.root, lineage.specs[-1].world
    if root.endpoint_name():
        is_empty = (Item.output == "") & (Item.verdict != CUT_OFF)
        of_diagnostic = (Item.run_id == run.id) & (Item.diagnostic == diagnostic.key())
        if session.scalar(select(exists().where(of_diagnostic, is_empty))):
            return "some replies are empty, which is how Worldlab 0.1 stored an endpoint's errors"
    writes_text = root.recorded or Ability.TEXT in root.offers - root.lacks(type(world))
    if Ability.LEVER in world.offers and not writes_text:
        return (
            "its answers came from probabilities, whose ties Worldlab 0.1 always gave to one side"
        )
    return None


def _missing_replies(session: Session, run: Run, spec: RunSpec, diagnostic: Diagnostic) -> int:
    """Returns how many replies were scored but are no longer stored.

    The headline metric's `n` counts all scored replies, even if a bundle kept only some of them.
    """
    counts = select(Item.labels_key, Item.split, func.count()).group_by(Item.labels_key, Item.split)
    rows = session.execute(counts.where(Item.run_id == run.id, Item.diagnostic == diagnostic.key()))
    stored = {(labels, split): count for labels, split, count in rows}
    headline = select(Metric).filter_by(
        run_id=run.id, diagnostic=diagnostic.key(), name=next(iter(diagnostic.measures))
    )
    # The replies of these controls are never stored.
    computed = (*diagnostic.control_models(spec.world), *diagnostic.references)
    return sum(
        max(0, metric.n - stored.get((metric.labels_key, metric.split), 0))
        for metric in session.scalars(headline)
        if set(metric.labels) <= {"control"} and metric.labels.get("control") not in computed
    )


def offer(session: Session, run: Run) -> RescoreOffer | None:
    """Returns None unless the run succeeded under a scorer that has changed since."""
    if not scorers.is_outdated(run):
        return None
    spec, reasons = stored_spec(run), obstacles(session, run)
    changed = scorers.changed_since(run.provenance, spec)
    by_title = {d.title: reasons[d.kind] for d in spec.diagnostics if d.kind in changed}
    rescorable = {kind for kind in changed if not reasons[kind]}
    later = select(Run).where(
        Run.configuration_key == run.configuration_key,
        Run.provenance[PROVENANCE_KEY].as_string() == run.id,
        Run.status.in_((*ACTIVE, SUCCEEDED)),
    )
    current = (
        other.id
        for other in session.scalars(later.order_by(Run.number.desc()))
        if other.status in ACTIVE
        or rescorable.isdisjoint(scorers.changed_since(other.provenance, spec))
    )
    return RescoreOffer(
        [title for title, reason in by_title.items() if not reason],
        {title: reason for title, reason in by_title.items() if reason},
        next(current, None),
    )


def launch(database: Database, run_id: str, origin: Origin | None = None) -> Run:
    """Queues a run that scores this run's replies again. Raises WrongStatus if none can be."""

    def queue(session: Session) -> Run:
        ancestry = launching.ancestry(session, run_id)
        if not ancestry or ancestry[-1].status != SUCCEEDED:
            raise WrongStatus("Only a run that has succeeded can be scored again.")
        original = ancestry[-1]
        lineage = Lineage([runnable_spec(ancestor.spec) for ancestor in ancestry])
        reasons = obstacles(session, original)
        if all(reasons.values()):
            listed = "; ".join(
                f"{d.title}: {reasons[d.kind]}" for d in lineage.specs[-1].diagnostics
            )
            raise WrongStatus(
                f"This run cannot be scored again ({listed}). Run it again instead: clone it, "
                f"or use `worldlab rerun {original.id}`."
            )
        run = launching.new_run_row(lineage, original.study_id, original.label)
        # The replies are still those of the original's model, and of its lab.
        run.imported, run.model_size = original.imported, original.model_size
        run.provenance = original.provenance | {PROVENANCE_KEY: original.id}
        session.add(run)
        session.flush()
        return run

    return launching.queue_once(database, queue, f"rescore {run_id}", origin or Origin())
