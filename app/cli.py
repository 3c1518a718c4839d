"""The `worldlab` command. Each subcommand imports only what it needs, to start quickly."""

import json
from pathlib import Path
from typing import Annotated

import typer

from app.commands import clusters, extending, operations, results, studies
from app.commands.context import AsJson, opened_lab, plain_errors

cli = typer.Typer(
    help="Does a model hold a model of the world, or only patterns?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.add_typer(results.commands)
cli.add_typer(clusters.commands)
cli.add_typer(extending.commands)
cli.add_typer(operations.commands)
cli.add_typer(studies.study, name="study")
cli.add_typer(operations.token, name="token")

Host = Annotated[str, typer.Option(help="Any address but loopback turns sign-in on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


@cli.command()
def up(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Migrate, then run the web server and the workers until Ctrl-C."""
    from app import serving

    with opened_lab() as database, serving.listen(host, port) as listener, serving.workers():
        serving.serve(database, listener)


@cli.command()
def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Migrate, then run the web server alone."""
    from app import serving

    with opened_lab() as database, serving.listen(host, port) as listener:
        serving.serve(database, listener)


@cli.command()
def worker(
    interactive: Annotated[
        bool, typer.Option("--interactive", help="Answer the demo and the explorer, not runs.")
    ] = False,
) -> None:
    """Migrate, then run one Celery worker."""
    from store.tables import INTERACTIVE_QUEUE, RUNS_QUEUE
    from workers import service

    with opened_lab() as database:
        raise typer.Exit(service.work(database, INTERACTIVE_QUEUE if interactive else RUNS_QUEUE))


@cli.command()
def run(
    spec: Annotated[str, typer.Argument(help="A YAML or JSON file, or a bundled study's name.")],
    as_json: AsJson = False,
    shard: clusters.ShardOption = None,
    out: clusters.OutOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, their memory and time; store nothing.")
    ] = False,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Try it with tiny networks, few steps and few items.")
    ] = False,
    skip_missing: studies.SkipMissing = False,
) -> None:
    """Execute a run or a study in this process, into the lab's store or as a shard's bundle."""
    from store.runs.preparing import Options

    options = Options(smoke, skip_missing)
    if dry_run:
        if shard is not None or out is not None:
            raise typer.BadParameter("--dry-run lists the whole study; leave out --shard and --out")
        from app.commands.dry_run import show

        show(spec, options, as_json=as_json)
        return
    if shard is not None or out is not None:
        raise typer.Exit(clusters.run_shard(spec, shard, out, options, as_json=as_json))
    from app import foreground, spec_files
    from app.api import shapes
    from evaluation.specs import StudySpec
    from store.runs import launching
    from store.tables import SUCCEEDED

    with opened_lab() as database:
        loaded = spec_files.load(spec, database.settings)
        loaded, notices = spec_files.ready(database, loaded, options)
        for notice in notices:
            typer.echo(notice, err=True)
        runs = launching.launch(database, loaded)

        def report() -> int:
            with database.read() as session:
                finished = shapes.runs(session, [run.id for run in runs])
                if not as_json:
                    foreground.print_results(finished)
                elif isinstance(loaded, StudySpec):
                    typer.echo(shapes.study(session, runs[0].study_id).model_dump_json())
                else:
                    typer.echo(finished[0].model_dump_json())
            return int(any(run.status != SUCCEEDED for run in finished))

        foreground.execute(database, runs, report, quiet=as_json)
        raise typer.Exit(report())


@cli.command()
def describe(
    file: Annotated[Path, typer.Argument(help="An automaton as DOT, JFLAP, AT&T text or JSON.")],
    as_json: AsJson = False,
) -> None:
    """Say what language an automaton's file defines."""
    from app.spec_files import read_file
    from simulators.automata import description, files
    from simulators.kinds import UserError

    with plain_errors():
        data = read_file(file, files.MAX_FILE_BYTES)
        try:
            facts = description.describe(files.read_language(data))
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
    lines = (f"{name.replace('_', ' ')}: {json.dumps(fact)}" for name, fact in facts.items())
    typer.echo(json.dumps(facts) if as_json else "\n".join(lines))


@cli.command()
def check(
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    large: Annotated[
        bool, typer.Option("--large", help="Time a model of 1.5B parameters, for GPUs.")
    ] = False,
) -> None:
    """Check and time the fast paths on a random model. Needs no network, database or broker."""
    import os

    os.environ["HF_HUB_OFFLINE"] = "1"
    from workers.models import self_check

    with plain_errors():
        report = self_check.run(device, large=large, say=typer.echo)
    typer.echo(json.dumps(report))
    raise typer.Exit(int(not report["passed"]))
