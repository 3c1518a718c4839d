"""The lab into which `benchmarks.faults` injects faults, with its expected results."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from sqlalchemy import select

from benchmarks import servers
from benchmarks.fault_gate import Gate
from benchmarks.processes import Processes
from benchmarks.servers import Server, wait_for
from evaluation.kinds import kept_folder
from evaluation.specs import RunSpec
from store import queries, uploads
from store.database import OUTAGES, Database
from store.files import RunFiles
from store.migrating import migrate
from store.runs import launching
from store.settings import Settings
from store.tables import ACTIVE, RUNNING, SUCCEEDED, Run
from workers import runner

LEASE = 3
_ONE_IN_PROCESS = threading.Lock()
PARITY = b"0 0 0\n0 1 1\n1 1 0\n1 0 1\n0"


@dataclass(frozen=True)
class Job:
    """The run that is disturbed."""

    steps: int
    blocks: int
    """The number of blocks of test items. Each block is stored as soon as it is done."""
    waits_for_fault: bool
    """Otherwise the fault strikes at whatever instant it can, or finds the run finished."""


class Lab:
    """A real web server and worker, and the outcome that each of their runs must have."""

    def __init__(
        self, folder: Path, job: Job, postgres: Server | None, redis: Server | None
    ) -> None:
        self._job, self.postgres, self.redis = job, postgres, redis
        settings = Settings(
            home=folder / "home",
            database_url=postgres and servers.new_database(postgres),
            broker_url=redis and redis.url,
            storage_url=None,
            lease_seconds=LEASE,
            checkpoint_seconds=0.3,
        )
        self.database = Database(settings)
        migrate(self.database)
        self.upload = uploads.save(settings, PARITY)
        self.spec: dict[str, Any] = {
            "world": {"kind": "automaton", "file": self.upload, "length": 12},
            "model": {"kind": "scratch", "architecture": "lstm", "size": "tiny"},
            "method": {"kind": "pretrain", "steps": job.steps, "batch_size": 8, "samples": 500},
            "diagnostics": [{"kind": "next_token", "n": 50 * job.blocks}],
        }
        [undisturbed] = launching.launch(self.database, RunSpec.model_validate(self.spec))
        self.work_here()
        self.expected = self.outcome(undisturbed.id)
        self.processes, self.gate = Processes(self.database), Gate(folder / "gate")
        self.processes.environment |= self.gate.environment
        self.worker = self.processes.start("worker")
        self.web, self.address = self.processes.serve("serve")
        # A worker's first run imports torch, which can outlast a lease on a busy machine.
        self.ended(self.launch())

    def work_here(self, database: Database | None = None) -> None:
        """Runs the queued jobs in this process, as a second worker."""
        with _ONE_IN_PROCESS:  # torch's random state is shared
            runner.drain(database or self.database, "rival", threading.Event())

    def run(self, run_id: str) -> Run:
        with self.database.read() as session:
            return session.scalars(select(Run).filter_by(id=run_id)).one()

    def log(self, run_id: str) -> str:
        with self.database.read() as session:
            return "\n".join(line.message for line in queries.log_lines(session, run_id))

    def outcome(self, run_id: str, database: Database | None = None) -> object:
        """Returns the run's items, metrics and weights in this lab, or in a restored copy."""
        database = database or self.database
        with database.read() as session:
            run = session.scalars(select(Run).filter_by(id=run_id)).one()
            items = queries.items(session, run.id, {}, 0, 10**6)
            metrics = queries.metrics(session, [run])[run.id]
        weights = kept_folder(RunFiles(database.settings, run.id, run.files), "weights")
        return (
            [(item.id, item.output, item.score) for item in items],
            [(m.name, m.labels, m.value, m.low, m.high, m.n) for m in metrics],
            (weights / "model.safetensors").read_bytes(),
        )

    def post(self, path: str, **options: Any) -> Any:
        def answer() -> Any:
            response = httpx2.post(f"{self.address}/api/v1{path}", timeout=60, **options)
            return response.status_code != 503 and response.raise_for_status().json()

        return wait_for(answer)

    def launch(self) -> str:
        return str(self.post("/runs", json=self.spec)["id"])

    def until(self, run_id: str, condition: Callable[[Run], object]) -> Run:
        """Waits until the condition holds or the run has ended, and returns the run."""

        def reached() -> Run | None:
            run = self.run(run_id)
            return run if condition(run) or run.status not in ACTIVE else None

        run = wait_for(reached, ignoring=OUTAGES)
        assert run
        return run

    def under_way(self, share: float) -> str:
        """Launches a run, waits until it reaches `share` of its progress, and returns its id.

        Shares from 0 to 1 cover the training, and those from 1 to 2 cover the tests.
        """
        done = int(min(share, 1) * self._job.steps + max(share - 1, 0) * self._job.blocks)
        if self._job.waits_for_fault:
            self.gate.close_at(done)
        run_id = self.launch()
        run = self.until(run_id, lambda run: run.status == RUNNING and run.done >= done)
        assert not self._job.waits_for_fault or (run.status, run.done) == (RUNNING, done)
        return run_id

    def ended(self, run_id: str) -> Run:
        """Lets the run go on, waits until it has ended, and returns it."""
        self.gate.open()
        return self.until(run_id, lambda _: False)

    def new_worker(self, **settings: Any) -> None:
        self.processes.kill(self.worker)
        self.worker = self.processes.start("worker", **settings)

    def retried(self, run_id: str, status: str, reason: str = "") -> str:
        """Waits for the run. Unless it succeeded, checks its status and error and retries it."""
        run = self.ended(run_id)
        if run.status != SUCCEEDED:
            assert run.status == status and reason in (run.error or ""), (run.status, run.error)
            self.post(f"/runs/{run_id}/retry")
        return run_id
