"""Imports a bundle or a folder of shards for the command line, and says what is still missing."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import typer

from simulators.kinds import UserError
from store import faults
from store.archives import bundles, shards
from store.archives.bundle_format import Shard
from store.database import Database


def import_path(database: Database, path: Path) -> None:
    """Imports a bundle or a folder of shards, and prints the study's id.

    A shard that cannot be imported does not hold up the others.
    """
    if not path.is_dir():
        _report(database, [_import_bundle(database, path)])
        return
    files, problems = _shard_files(path)
    imports = []
    for file in files:
        try:
            imports.append(_import_bundle(database, file))
        except UserError as error:
            problems.append(f"{file}: {str(error).removeprefix('file: ')}")
    if imports:
        _report(database, imports)
    if problems:
        raise UserError("\n".join(problems))


def _import_bundle(database: Database, path: Path) -> shards.Destination:
    try:
        with path.open("rb") as file:
            return bundles.add(database, file)
    except OSError as error:
        raise faults.file_failure(path, error) from None


def _shard_files(folder: Path) -> tuple[list[Path], list[str]]:
    """Returns the folder's bundles of shards, and a message for each that cannot be read."""
    shard_by_path: dict[Path, Shard] = {}
    problems = []
    for path in sorted(folder.glob("shard-*.zip")):
        try:
            with path.open("rb") as file:
                if not (shard := bundles.manifest_of(file).shard):
                    raise UserError("it is an ordinary bundle, so import it by itself")
            shard_by_path[path] = shard
        except OSError as error:
            problems.append(str(faults.file_failure(path, error)))
        except UserError as error:
            problems.append(f"{path}: {str(error).removeprefix('file: ')}")
    if not (shard_by_path or problems):
        raise UserError(f"{folder}: no shard has ended here, as it has no file shard-*.zip")
    if len(studies := {shard.key: path.name for path, shard in shard_by_path.items()}) > 1:
        first, second, *_ = studies.values()
        raise UserError(
            f"{folder}: {first} and {second} are shards of different studies, or of different "
            "versions of one. Give each its own folder. Nothing was imported"
        )
    return list(shard_by_path), problems


def _report(database: Database, imports: Sequence[shards.Destination]) -> None:
    last = imports[-1]
    typer.echo(last.study_id)
    if not last.shard:
        return
    with database.read() as session:
        missing, failed = shards.outstanding(session, last.study_id, last.shard)
    replaced = sum(len(destination.replaced) for destination in imports)
    added = sum(destination.added for destination in imports) - replaced
    lines = [f"Runs added: {added}." + f" Unsuccessful runs replaced: {replaced}." * bool(replaced)]
    if ignored := sum(destination.ignored for destination in imports):
        lines.append(
            f"Runs left out, as the lab has an earlier execution of them: {ignored}. To keep "
            "both, run the study under another name."
        )
    if missing:
        lines.append(f"Missing shards, of {last.shard.count}: {_ranges(missing)}")
    if failed:
        lines.append(f"Shards with unsuccessful runs: {_ranges(failed)}")
    advice = "Run those shards, and import again."
    lines.append(advice if missing or failed else "Every shard is imported.")
    typer.echo("\n".join(lines), err=True)


def _ranges(numbers: Sequence[int]) -> str:
    """Returns ascending numbers as `sbatch --array` takes them, such as 2,5-7."""
    groups = groupby(enumerate(numbers), lambda entry: entry[1] - entry[0])
    spans = ([number for _, number in group] for _, group in groups)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
