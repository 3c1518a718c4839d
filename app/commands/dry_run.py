"""`worldlab run --dry-run`: says what a launch would run, and about what it would take and cost."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import typer

from app import costs, formats, spec_files
from app.commands.context import plain_errors
from evaluation.plugins.loading import load_plugins
from evaluation.specs import RunSpec, StudySpec
from simulators.kinds import Kind, UserError
from simulators.spelling import as_text
from store import migrating, uploads
from store.opening import open_database, read_settings
from store.runs import estimating, launching, planning
from store.runs.estimating import Timing
from store.runs.planning import Parent
from store.settings import Settings


def show(name: str, *, as_json: bool) -> None:
    """Checks the spec as a launch would. The files that it names go to a temporary folder."""
    with plain_errors(), tempfile.TemporaryDirectory() as folder:
        settings = read_settings()
        load_plugins(settings.plugins)
        temporary = settings.model_copy(update={"storage_url": str(Path(folder).resolve())})
        spec = spec_files.load(name, temporary)
        runs = list[RunSpec](spec.all_runs() if isinstance(spec, StudySpec) else [spec])
        named = {key for run in runs for key in uploads.named_in(run.model_dump(mode="json"))}
        for upload_id in named - {path.name for path in Path(folder).glob(f"{uploads.FOLDER}/*")}:
            uploads.save(temporary, uploads.read(settings, upload_id))
        parents, finished = _from_lab(settings, spec)
        planning.plan(temporary, spec, parents)
        runs = planning.resolved(runs, parents)
        estimate = estimating.estimate(runs, parents, finished)
        cost_notes = costs.cost_notes(temporary, runs, parents)
        for notice in planning.notices(temporary, spec):
            typer.echo(notice, err=True)
    if as_json:
        shown = {"runs": [run.brief() for run in runs], "time": asdict(estimate)}
        typer.echo(json.dumps(shown | ({"cost": cost_notes} if cost_notes else {})))
        return
    for run in runs:
        kinds = map(_described, (run.world, run.model, run.method, *run.diagnostics))
        typer.echo(f"{' · '.join(kinds)} · seed {run.seed}")
    typer.echo(f"{formats.run_count(len(runs))} {formats.rough_time(estimate)}")
    for note in cost_notes:
        typer.echo(note)
    typer.echo("Nothing was launched or stored.")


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
