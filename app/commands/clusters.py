"""Commands for clusters: running a shard, and downloading models. Neither opens a lab."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.commands.context import plain_errors

if TYPE_CHECKING:
    from store.runs.preparing import Options
    from store.settings import Settings

commands = typer.Typer()

ShardOption = Annotated[
    str | None,
    typer.Option(metavar="I/N", help="Run only share I of N of a study, without a lab."),
]
OutOption = Annotated[Path | None, typer.Option(help="The folder that a study's shards share.")]


@contextmanager
def _without_lab(out: Path | None) -> Iterator["Settings"]:
    """Yields the settings with plugins loaded, and reports errors as `plain_errors` does."""
    from evaluation.plugins.loading import load_plugins
    from store import faults
    from store.opening import read_settings
    from store.redaction import redact_logs

    logging.basicConfig(format="%(asctime)s %(message)s")
    with plain_errors():
        settings = read_settings()
        redact_logs(settings)
        load_plugins(settings.plugins)
        try:
            yield settings
        except OSError as error:
            raise faults.file_failure(error.filename or out or "--out", error) from None


def _parse_shard(text: str | None) -> tuple[int, int]:
    from simulators.kinds import UserError
    from store.archives.bundle_format import MAX_SHARDS

    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text or "")):
        raise UserError("--shard: give the shard's number and the number of shards, as in 3/16")
    number, count = map(int, match.groups())
    if not 1 <= count <= MAX_SHARDS:
        raise UserError(f"--shard: a study has 1 to {MAX_SHARDS:,} shards, not {count:,}")
    if not 1 <= number <= count:
        raise UserError(f"--shard: shards are numbered from 1 to {count}, so there is no {number}")
    return number, count


def run_shard(
    spec: str, share: str | None, out: Path | None, options: "Options", *, as_json: bool
) -> int:
    """Executes one shard, prints how it ended, and returns the exit code."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from app.clusters import shard
    from app.clusters.folder import Folder
    from simulators.kinds import UserError
    from store.tables import SUCCEEDED

    say = partial(typer.echo, err=True)
    with _without_lab(out) as settings:
        number, count = _parse_shard(share)
        if out is None:
            raise UserError("--out: name the folder that the shards share, as in --out results/")
        study, folder = shard.plan_study(spec, settings, options), Folder(out.expanduser())
        for notice in study.notices:
            say(notice)
        runs = shard.run(study, number, count, folder, settings, say)
    title = f"Shard {number}/{count}"
    if runs is None:
        say(f"{title} was stopped. The same command resumes it.")
        return shard.STOPPED
    errors = [run.error or run.status for run in runs if run.status != SUCCEEDED]
    bundle = str(folder.bundle(number, count)) if runs else None
    if as_json:
        typer.echo(json.dumps({"bundle": bundle, "runs": len(runs), "errors": errors}))
    elif runs:
        typer.echo(f"{title}: {len(runs) - len(errors)} of {len(runs)} runs succeeded. {bundle}")
        for error in dict.fromkeys(errors):
            typer.echo(error)
    else:
        typer.echo(f"{title} has no runs, because the study does not fill {count} shards.")
    return int(bool(errors))


@commands.command()
def download(
    spec: Annotated[str, typer.Argument(help="A YAML or JSON file, or a bundled study's name.")],
    out: Annotated[
        Path | None, typer.Option(help="The shards' folder, in which the revisions are pinned.")
    ] = None,
) -> None:
    """Download the models of a run or a study, so that it can run offline."""
    from app import spec_files
    from app.clusters import shard
    from app.clusters.folder import Folder
    from evaluation.specs import StudySpec
    from simulators.kinds import UserError

    with _without_lab(out) as settings, shard.scratch_settings(settings) as scratch:
        loaded = spec_files.load(spec, scratch)
        runs = loaded.all_runs() if isinstance(loaded, StudySpec) else [loaded]
        models = dict.fromkeys(model for run in runs if (model := run.model.checkpoint()))
        folder, problems = Folder(out.expanduser() if out else scratch.home), []
        for model in models:
            try:
                typer.echo(f"{model.name} {folder.pin(model, settings)}")
            except UserError as error:
                problems.append(str(error))
        if not models:
            typer.echo("There is no model to download.", err=True)
        if any(run.model.endpoint_name() for run in runs):
            typer.echo("Runs that call an endpoint still need to reach it.", err=True)
        if problems:
            raise UserError("\n".join(problems))
