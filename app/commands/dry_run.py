"""`worldlab run --dry-run`: says what a launch would run, and about what it would take and cost."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import typer

from app import costs, formats, spec_files
from app.commands.context import plain_errors
from evaluation.lineage import Lineage
from evaluation.plugins.loading import load_plugins
from evaluation.specs import RunSpec, StudySpec
from simulators.kinds import Kind, UserError
from simulators.spelling import as_text
from store import migrating, uploads
from store.opening import open_database, read_settings
from store.runs import estimating, launching, planning, preparing, work
from store.runs.estimating import Timing
from store.runs.planning import Parent
from store.runs.preparing import Options
from store.settings import Settings


class _Cost(NamedTuple):
    """What one run takes by its declared work. A value is None if the model's size is unknown."""

    cpu_gb: float | None
    gpu_gb: float | None
    cpu_seconds: float | None
    gpu_seconds: float | None


def show(name: str, options: Options, *, as_json: bool) -> None:
    """Checks the spec as a launch would. The files that it names go to a temporary folder.

    Runs for which the lab lacks something are checked and listed too, unless they are skipped.
    """
    with plain_errors(), tempfile.TemporaryDirectory() as folder:
        settings = read_settings()
        load_plugins(settings.plugins)
        temporary = settings.model_copy(update={"storage_url": str(Path(folder).resolve())})
        written = spec_files.load(name, temporary)
        named = {k for run in _runs(written) for k in uploads.named_in(run.model_dump(mode="json"))}
        for upload_id in named - {path.name for path in Path(folder).glob(f"{uploads.FOLDER}/*")}:
            uploads.save(temporary, uploads.read(settings, upload_id))
        parents, finished = _from_lab(settings, written)
        spec, missing, left_out = preparing.prepare(temporary, written, parents, options)
        planning.plan(temporary, spec, parents)
        cost_notes = costs.cost_notes(temporary, planning.resolved(_runs(spec), parents), parents)
        runs = planning.resolved(_runs(spec) + list(left_out) * (not options.skip_missing), parents)
        estimate = estimating.estimate(runs, parents, finished)
        run_costs = list(map(_cost, costs.lineages(runs, parents)))
        lacks = preparing.describe(missing)
        for notice in planning.notices(temporary, spec):
            typer.echo(notice, err=True)
    if as_json:
        shown = {"runs": [run.brief() for run in runs], "time": asdict(estimate)}
        shown |= {"each_run": [cost._asdict() for cost in run_costs], "missing": lacks}
        typer.echo(json.dumps(shown | ({"cost": cost_notes} if cost_notes else {})))
        return
    typer.echo(_line("Memory", "On a CPU", "On a GPU", "Run"))
    for run, cost in zip(runs, run_costs, strict=True):
        kinds = " · ".join(map(_described, (run.world, run.model, run.method, *run.diagnostics)))
        times = map(_time, (cost.cpu_seconds, cost.gpu_seconds))
        typer.echo(_line(_memory(cost.gpu_gb), *times, f"{kinds} · seed {run.seed}"))
    typer.echo(f"{formats.run_count(len(runs))} {formats.rough_time(estimate)}")
    if known := [cost for cost in run_costs if cost.gpu_seconds is not None]:
        time = _time(sum(cost.gpu_seconds or 0 for cost in known))
        memory = _memory(max(cost.gpu_gb or 0 for cost in known))
        others = f" That leaves out {len(runs) - len(known)} of them." * (len(known) < len(runs))
        typer.echo(
            f"Very roughly {time} on one large GPU, where the largest run's weights and optimiser "
            f"take {memory}. Activations need more.{others}"
        )
    for note in cost_notes:
        typer.echo(note)
    for sentence in lacks:
        typer.echo(f"{'Left out' if options.skip_missing else 'Missing'}: {sentence}")
    if lacks and not options.skip_missing:
        typer.echo("To launch without those runs, add --skip-missing.")
    typer.echo("Nothing was launched or stored.")


def _runs(spec: RunSpec | StudySpec) -> list[RunSpec]:
    return list(spec.all_runs()) if isinstance(spec, StudySpec) else [spec]


def _cost(lineage: Lineage) -> _Cost:
    run, root = lineage.specs[-1], lineage.root
    if (size := work.parameters(root)) is None:
        return _Cost(None, None, None, None)
    times = (work.declared_seconds(run, root, size, speed) for speed in (work.CPU, work.GPU))
    return _Cost(*work.weights_gb(lineage.specs, int(size) * bool(root.checkpoint())), *times)


def _line(*cells: str) -> str:
    return "".join(f"{cell:>9}  " for cell in cells[:-1]) + cells[-1]


def _memory(gigabytes: float | None) -> str:
    if gigabytes is None:
        return "unknown"
    return "< 0.1 GB" if gigabytes < 0.1 else f"{gigabytes:,.{int(gigabytes < 10)}f} GB"


def _time(seconds: float | None) -> str:
    return "unknown" if seconds is None else formats.rough_duration(seconds)


def _from_lab(
    settings: Settings, spec: RunSpec | StudySpec
) -> tuple[Mapping[str, Parent], list[Timing]]:
    """Reads the earlier runs that the spec names, and the lab's timings. It changes no lab."""
    if not (settings.database_url or (settings.home / "worldlab.db").exists()):
        return {}, []
    named = planning.parent_ids(spec)
    with open_database(settings, migrated=False).read() as session:
        if migrating.revision_of(session.connection()) == migrating.revisions()[0]:
            return launching.parents(session, named), estimating.timings(session)
    if named - ({run.label for run in spec.runs} if isinstance(spec, StudySpec) else set()):
        raise UserError(
            "model.id: the lab's database is from another release, and a dry run does not upgrade "
            "it to read earlier runs. Use `worldlab migrate` first."
        )
    return {}, []


def _described(kind: Kind) -> str:
    values = [f"{name} {as_text(value)}" for name, value in kind.brief().items() if name != "kind"]
    return kind.kind + f" ({', '.join(values)})" * bool(values)
