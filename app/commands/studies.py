"""The commands of `worldlab study`, which change an existing study."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from app.commands.context import AsJson, opened_lab

if TYPE_CHECKING:
    from store.runs.extending import Target
    from store.runs.extension_plans import Change

study = typer.Typer(help="Extend, rename, cancel, retry or archive a study.", no_args_is_help=True)

Study = Annotated[str, typer.Argument(help="A study's id, or its name if no other study has it.")]
Queue = Annotated[
    bool, typer.Option("--queue", help="Leave the runs to the lab's workers, and return at once.")
]
SkipMissing = Annotated[
    bool,
    typer.Option("--skip-missing", help="Leave out the runs whose file or endpoint the lab lacks."),
]


@contextmanager
def _opened(name: str) -> Iterator["Target"]:
    from pydantic import ValidationError

    from app import problems
    from simulators.kinds import UserError
    from store import queries
    from store.runs.extending import Target

    with opened_lab() as database:
        with database.read() as session:
            names = queries.study_names(session)
        matches = [name] if name in names else [key for key in names if names[key] == name]
        if not matches:
            raise UserError(f"STUDY: this lab has no study {name[:80]!r}")
        if matches[1:]:
            raise UserError(
                f"STUDY: several studies have this name. Give one of {', '.join(matches)}"
            )
        try:
            yield Target(database, matches[0])
        except ValidationError as error:
            raise UserError(problems.describe(error.errors())) from None


def _report(verb: str, change: "Change", *, as_json: bool) -> None:
    import json
    from dataclasses import asdict

    lines = [f"{verb} {len(change.runs):,} run{'s' * (len(change.runs) != 1)}."]
    lines += [f"Skipped run {entry.run}: {entry.reason.rstrip('.')}." for entry in change.skipped]
    typer.echo(json.dumps(asdict(change)) if as_json else "\n".join(lines))


def _execute(target: "Target", verb: str, change: "Change", *, queue: bool, as_json: bool) -> None:
    """Reports the change and, unless they are left to workers, executes its runs here."""
    _report(verb, change, as_json=as_json)
    if queue or not change.runs:
        return
    from sqlalchemy import select

    from app import foreground
    from app.api import shapes
    from store.tables import SUCCEEDED, Run

    def print_results() -> int:
        with target.database.read() as session:
            finished = shapes.runs(session, change.runs)
        if not as_json:
            foreground.print_results(finished)
        return int(any(run.status != SUCCEEDED for run in finished))

    with target.database.read() as session:
        runs = session.scalars(
            select(Run).where(Run.id.in_(change.runs)).order_by(Run.number)
        ).all()
    foreground.execute(target.database, runs, print_results, quiet=as_json)
    raise typer.Exit(print_results())


@study.command()
def add_runs(
    study: Study,
    spec: Annotated[str, typer.Argument(help="A run or a study, as for `worldlab run`.")],
    queue: Queue = False,
    skip_missing: SkipMissing = False,
    as_json: AsJson = False,
) -> None:
    """Execute those runs of a spec that the study lacks."""
    from app import spec_files
    from store.runs import extending

    with _opened(study) as target:
        loaded = spec_files.load(spec, target.database.settings)
        change = extending.add_runs(
            target, loaded, skip_missing=skip_missing, notify=partial(typer.echo, err=True)
        )
        _execute(target, "Launched", change, queue=queue, as_json=as_json)


@study.command()
def add_seeds(
    study: Study,
    seeds: Annotated[list[str], typer.Argument(help="Such as 0 1 2 3 4.")],
    queue: Queue = False,
    as_json: AsJson = False,
) -> None:
    """Execute every configuration of the study with each of these seeds that it lacks."""
    from store.runs import extending

    with _opened(study) as target:
        more = extending.MoreSeeds.model_validate({"seeds": " ".join(seeds)})
        _execute(
            target, "Launched", extending.add_seeds(target, more), queue=queue, as_json=as_json
        )


@study.command()
def add_diagnostic(
    study: Study,
    diagnostic: Annotated[str, typer.Argument(help="Such as probe, or '{kind: probe, n: 200}'.")],
    queue: Queue = False,
    as_json: AsJson = False,
) -> None:
    """Test each run's stored model with another diagnostic, without training again."""
    from ruamel.yaml.error import YAMLError

    from evaluation.studies.yaml_text import read_yaml
    from simulators.kinds import UserError
    from store.runs import extending

    with _opened(study) as target:
        try:
            values = read_yaml(diagnostic.encode())
        except (YAMLError, ValueError, KeyError, AssertionError, RecursionError):
            raise UserError(
                "DIAGNOSTIC: write a name, or YAML like '{kind: probe, n: 200}'"
            ) from None
        another = extending.AnotherDiagnostic.model_validate({"diagnostic": values})
        change = extending.add_diagnostic(target, another)
        _execute(target, "Launched", change, queue=queue, as_json=as_json)


@study.command()
def edit(
    study: Study,
    name: Annotated[str | None, typer.Option(help="The new name.")] = None,
    notes: Annotated[str | None, typer.Option(help="Text that replaces the notes.")] = None,
) -> None:
    """Rename the study, or give it notes."""
    from simulators.kinds import UserError
    from store.runs import study_actions

    with _opened(study) as target:
        if name is None and notes is None:
            raise UserError("Give --name, --notes or both.")
        details = study_actions.Details(name=name, description=notes)
        study_actions.edit(target.database, target.study_id, details)


@study.command()
def cancel(study: Study, as_json: AsJson = False) -> None:
    """Cancel the study's queued and running runs."""
    from store.runs import study_actions

    with _opened(study) as target:
        _report(
            "Cancelled", study_actions.cancel(target.database, target.study_id), as_json=as_json
        )


@study.command()
def retry(study: Study, queue: Queue = False, as_json: AsJson = False) -> None:
    """Execute the study's failed and cancelled runs again, from what they had stored."""
    from store.runs import study_actions

    with _opened(study) as target:
        change = study_actions.retry(target.database, target.study_id)
        _execute(target, "Retried", change, queue=queue, as_json=as_json)


@study.command()
def archive(
    study: Study,
    restore: Annotated[bool, typer.Option("--restore", help="Bring the runs back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take all of the study's runs out of the tables and lists. They keep their results."""
    from store.runs import study_actions

    with _opened(study) as target:
        change = study_actions.archive(target.database, target.study_id, archived=not restore)
        _report("Restored" if restore else "Archived", change, as_json=as_json)
