"""Commands for work in one's own code: training data, and the checks of a plugin.

Neither opens the lab's database.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.commands.context import plain_errors

commands = typer.Typer()


@commands.command()
def data(
    world: Annotated[str, typer.Argument(help="A kind's name, or a YAML or JSON spec file.")],
    split: Annotated[str, typer.Option(help="train, dev, id or a shifted split.")] = "train",
    count: Annotated[int, typer.Option("-n", min=1, max=10**12, help="How many lines.")] = 200,
    form: Annotated[
        Literal["questions", "sequences"] | None,
        typer.Option(help="By default questions, if the world poses any."),
    ] = None,
) -> None:
    """Print a split's first questions or sequences as JSON Lines."""
    from app import spec_files, split_lines
    from evaluation.plugins.loading import load_plugins
    from store.opening import read_settings

    with plain_errors():
        settings = read_settings()
        load_plugins(settings.plugins)
        with redirect_stdout(sys.stderr):
            lines = split_lines.lines(spec_files.load_world(world, settings), split, count, form)
        if (printed := _print(lines)) < count:
            typer.echo(f"The split {split} of this world has only {printed:,} lines.", err=True)


def _print(lines: Iterable[str]) -> int:
    """Returns how many lines it printed, or ends the command if a reader such as `head` stops."""
    output, printed = sys.stdout, 0
    try:
        with redirect_stdout(sys.stderr):  # what a plugin prints must not enter the data
            for line in lines:
                output.write(line)
                printed += 1
        output.flush()
    except BrokenPipeError:
        # Python flushes the output again as it exits, which would print an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        raise typer.Exit from None
    return printed


@commands.command("check-plugin")
def check_plugin(
    file: Annotated[Path, typer.Argument(help="A Python file, or a module's name.")],
) -> None:
    """Check each kind that a plugin registers, and say what to change. Exit with 1 on a fault."""
    from store.opening import read_settings
    from workers.conformance import plugin_files

    with plain_errors():
        settings = read_settings()
    output = sys.stdout
    with redirect_stdout(sys.stderr):
        passed = plugin_files.check(str(file), settings, lambda line: typer.echo(line, output))
    raise typer.Exit(int(not passed))
