"""Commands for results: report cards, repetitions, rescoring, continuing and bundles."""

from pathlib import Path
from typing import Annotated

import typer

from app.commands.context import AsJson, opened_lab

commands = typer.Typer()

_DIFFERENCES_SHOWN = 40


@commands.command()
def report(
    spec: Annotated[str, typer.Argument(help="A YAML or JSON file with a world and a model.")],
    as_json: AsJson = False,
) -> None:
    """Run every diagnostic that applies, and print a verdict on each of seven checks."""
    from app import foreground, formats, spec_files
    from app.api import reports
    from evaluation.specs import RunSpec
    from simulators.kinds import UserError
    from store.runs import launching
    from store.tables import SUCCEEDED

    with opened_lab() as database:
        if not isinstance(loaded := spec_files.load(spec, database.settings), RunSpec):
            raise UserError(f"{spec}: a report card needs one run, but this is a study")
        runs = launching.launch(database, reports.planned(database, loaded))

        def print_outcome() -> int:
            with database.read() as session:
                card = reports.report(session, runs[0].id)
            run = card.run
            lines = [f"{run.model} · {run.method}: {run.error or run.status} (run {run.id})"]
            for check in card.rungs:
                metric = check.metric
                figure = f" [{metric.name} {formats.value(metric)}]" if metric else ""
                lines.append(f"{check.verdict:>14}  {check.title}{figure}. {check.sentence}")
            typer.echo(card.model_dump_json() if as_json else "\n".join(lines))
            return int(card.run.status != SUCCEEDED)

        foreground.execute(database, runs, print_outcome, quiet=as_json)
        raise typer.Exit(print_outcome())


@commands.command()
def rerun(run_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Repeat a run as a new one, and report any difference. Exit with 1 if there is one."""
    import json

    from app import comparing, foreground
    from evaluation.stored_specs import runnable_spec
    from simulators.kinds import UserError
    from store import queries
    from store.runs import launching
    from store.tables import SUCCEEDED

    with opened_lab() as database:
        with database.read() as session:
            first = queries.find_run(session, run_id)
        if not first or first.status != SUCCEEDED:
            raise UserError(f"ID: this lab has no run {run_id} that has succeeded")
        runs = launching.launch(database, runnable_spec(first.spec))

        def print_outcome() -> int:
            with database.read() as session:
                second = launching.ancestry(session, runs[0].id)[-1]
                differences = [second.error or second.status]
                if second.status == SUCCEEDED:
                    differences = list(comparing.differences(session, first, second))
            lines = [
                f"Run {second.id} repeats {first.id} with {len(differences) or 'no'} differences."
            ]
            lines += differences[:_DIFFERENCES_SHOWN] + [
                f"{name} was {first.provenance.get(name)}, and is {second.provenance.get(name)}"
                for name in ("device", "precision", "threads", "versions")
                if differences and first.provenance.get(name) != second.provenance.get(name)
            ]
            outcome = {"run": second.id, "repeats": first.id, "differences": differences}
            typer.echo(json.dumps(outcome) if as_json else "\n".join(lines))
            return int(bool(differences))

        foreground.execute(database, runs, print_outcome, quiet=as_json)
        raise typer.Exit(print_outcome())


@commands.command()
def rescore(run_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Score a run's stored replies with today's scorers, as a new run. The model is not run."""
    import json

    from app import comparing, foreground
    from simulators.kinds import UserError
    from store import queries
    from store.runs import launching, rescoring
    from store.tables import SUCCEEDED

    with opened_lab() as database:
        with database.read() as session:
            original = queries.find_run(session, run_id)
        if not original:
            raise UserError(f"ID: this lab has no run {run_id}")
        queued = rescoring.launch(database, run_id)

        def print_outcome() -> int:
            with database.read() as session:
                run = launching.ancestry(session, queued.id)[-1]
                succeeded = run.status == SUCCEEDED
                changes = list(comparing.metric_changes(session, original, run)) * succeeded
                copied = {
                    k: why for k, why in rescoring.obstacles(session, original).items() if why
                }
            lines = [f"Run {run.id} scores the replies of {run_id}: {run.error or run.status}."]
            lines += [f"{kind} is copied as it was, because {why}." for kind, why in copied.items()]
            lines += changes[:_DIFFERENCES_SHOWN] or ["No metric has changed."] * succeeded
            if hidden := len(changes[_DIFFERENCES_SHOWN:]):
                lines.append(f"{hidden} more have changed; --json lists them all.")
            outcome = {"run": run.id, "rescored_from": run_id, "status": run.status}
            details = {"error": run.error, "differences": changes, "copied": copied}
            typer.echo(json.dumps(outcome | details) if as_json else "\n".join(lines))
            return int(not succeeded)

        foreground.execute(database, [queued], print_outcome, quiet=as_json)
        raise typer.Exit(print_outcome())


@commands.command("export")
def export_study(
    study: Annotated[
        str, typer.Argument(help="A study's id, or a name, for the newest study with that name.")
    ],
    file: Annotated[Path, typer.Argument(help="The zip file to create.")],
    weights: Annotated[bool, typer.Option(help="Include what its runs trained.")] = True,
    items: Annotated[
        int | None, typer.Option(min=0, help="Keep this many items of each split, right and wrong.")
    ] = None,
) -> None:
    """Save a study as a bundle that another lab can import."""
    from simulators.kinds import UserError
    from store import faults, queries
    from store.archives import bundles

    with opened_lab() as database:
        with database.read() as session:
            study_ids = [row.id for row in queries.studies(session) if study in (row.id, row.name)]
        if not study_ids:
            raise UserError(f"STUDY: this lab has no study {study!r}")
        try:
            with file.open("xb") as opened:
                try:
                    bundles.write(database, study_ids[0], opened, weights=weights, items=items)
                except BaseException:
                    file.unlink()
                    raise
        except OSError as error:
            raise faults.file_failure(file, error) from None


@commands.command("import")
def import_study(
    file: Annotated[
        Path, typer.Argument(help="A file from `worldlab export`, or a folder of shards.")
    ],
) -> None:
    """Add the study of a bundle, or merge a study's shards, and print the study's id."""
    from app.clusters import importing

    with opened_lab() as database:
        importing.import_path(database, file)


@commands.command("continue")
def continue_run(
    run_id: Annotated[str, typer.Argument(help="A run that stopped at its spending limit.")],
    spend_limit: Annotated[str, typer.Option(help="The new limit, including what is spent.")],
    as_json: AsJson = False,
) -> None:
    """Continue a run in this process with a higher spending limit, paying for nothing twice."""
    from app import foreground
    from app.api import shapes
    from simulators.kinds import UserError
    from store import queries
    from store.runs import spending
    from store.tables import SUCCEEDED

    with opened_lab() as database:
        with database.write() as session:
            if not (run := queries.find_run(session, run_id)):
                raise UserError(f"This lab has no run {run_id!r}.")
            limit = spending.read_limit(spend_limit)
            spending.continue_run(session, database.settings, run_id, limit)

        def report() -> int:
            with database.read() as session:
                [ended] = shapes.runs(session, [run_id])
            if as_json:
                typer.echo(ended.model_dump_json())
            else:
                foreground.print_results([ended])
            return int(ended.status != SUCCEEDED)

        foreground.execute(database, [run], report, quiet=as_json)
        raise typer.Exit(report())
