"""Tracks which workers are alive and what they can run, and explains why a run is waiting."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import and_, delete, false, or_, select
from sqlalchemy.orm import Session

from evaluation.plugins.loading import FAILURES
from evaluation.registry import plugin_kinds
from store.columns import Now
from store.runs.lifecycle import Device, can_run_with, eligible, needed_plugins
from store.tables import QUEUED, RUNNING, RUNS_QUEUE, SUCCEEDED, Run, Worker

NO_WORKER = "No worker is running. Start one with `worldlab worker`."


def report(session: Session, worker_id: str, queue: str, device: Device, lease: float) -> None:
    """Records that a worker is alive for another `lease` seconds. Zero removes the worker."""
    session.execute(delete(Worker).where(or_(Worker.id == worker_id, Worker.alive_until < Now())))
    if lease:
        facts = {
            "device": device.name,
            "memory_gb": device.memory_gb,
            "plugin_kinds": " ".join(kind.key() for kind in plugin_kinds()),
            "plugin_failures": dict(FAILURES),
        }
        session.add(Worker(id=worker_id, queue=queue, alive_until=Now() + lease, **facts))


def live_workers(
    session: Session, queue: str | None = RUNS_QUEUE
) -> list[tuple[Worker, Run | None]]:
    """Returns the live workers of a queue, or of all queues, each with its current run."""
    rows = session.execute(
        select(Worker, Run)
        .outerjoin(Run, and_(Run.worker_id == Worker.id, Run.status == RUNNING))
        .where(Worker.alive_until > Now(), *([Worker.queue == queue] if queue else []))
        .order_by(Worker.queue.desc(), Worker.id)
    )
    return [(worker, run) for worker, run in rows]


def _device(worker: Worker) -> Device:
    return Device(worker.device, worker.memory_gb)


def wakeups_needed(session: Session) -> int:
    """Returns how many wake-up messages to send, which is how many runs could start now.

    A message may reach a worker that has too little memory. The next round then sends another.
    """
    idle = [
        (_device(worker), worker.plugin_kinds)
        for worker, run in live_workers(session)
        if run is None
    ]
    abilities = (
        device.fits(Run) & can_run_with(session, Run, kinds.split()) for device, kinds in set(idle)
    )
    fitting = or_(false(), *abilities)
    waiting = select(Run.number).where(eligible(Run), fitting).limit(len(idle))
    return len(session.scalars(waiting).all())


def reasons_to_wait(session: Session, runs: Sequence[Any]) -> dict[str, str]:
    """Maps the id of each queued run among these to a sentence that says why it is waiting."""
    queued = [run for run in runs if run.status == QUEUED]
    if not queued:
        return {}
    workers = live_workers(session)
    parents = {run.parent_id for run in queued}
    unfinished = set(
        session.scalars(select(Run.id).where(Run.id.in_(parents), Run.status != SUCCEEDED))
    )

    def reason(run: Any) -> str:
        if not workers:
            return NO_WORKER
        if run.parent_id in unfinished:
            return f"It builds on run {run.parent_id}, which has not finished."
        lacking = {
            worker: needed_plugins(run) - set(worker.plugin_kinds.split()) for worker, _ in workers
        }
        if all(lacking.values()):
            fewest = min(lacking.values(), key=len)
            kinds = " and ".join(sorted(fewest))
            return (
                f"It needs a worker that has {kinds}. Install that plugin or add it to "
                "`WORLDLAB_PLUGINS`, and start a worker."
            )
        idle = [
            held is None
            for worker, held in workers
            if not lacking[worker]
            and (_device(worker).needed(run.cpu_gb, run.gpu_gb) or 0) <= worker.memory_gb
        ]
        if not idle:
            return (
                f"It needs at least {run.gpu_gb:.3g} GB on a GPU or {run.cpu_gb:.3g} GB on a CPU "
                "or a GPU without bfloat16, and no worker has that much. Start a larger one, or "
                "launch it with a lower model.precision or with model.quantization. A probe needs "
                "half as much without its random_weights."
            )
        return (
            "A worker is about to take it." if any(idle) else "Every worker that it fits is busy."
        )

    return {run.id: reason(run) for run in queued}
