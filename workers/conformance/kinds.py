"""Chooses the checks that apply to a kind, and runs them."""

from collections.abc import Sequence
from functools import partial

from evaluation.diagnostics import custom
from evaluation.kinds import ModelKind
from simulators.kinds import Kind, UserError
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import QuestionWorld, World
from store.settings import Settings
from workers.conformance import (
    abilities,
    diagnostics,
    models,
    question_worlds,
    token_worlds,
    trajectory_worlds,
)
from workers.conformance.trials import Check, Finding, explain


def findings(kind: Kind, settings: Settings, examples: Sequence[object] = ()) -> list[Finding]:
    """Returns what is wrong with a kind. Checks that build on a failed one are left out.

    `examples` are loaded models of a kind that needs files, a server or an earlier run.
    """
    results: list[Finding] = []
    for stage in _stages(kind, settings, examples):
        for check in stage:
            try:
                if remark := check():
                    results.append(Finding(remark, is_fault=False))
            except (Exception, SystemExit) as error:  # a plugin's `sys.exit(0)` is no pass
                results.append(Finding(explain(error)))
        if any(finding.is_fault for finding in results):
            break
    return results


def _stages(kind: Kind, settings: Settings, examples: Sequence[object]) -> list[list[Check]]:
    stages: list[list[Check]] = [[partial(_check_parameters, kind)]]
    if isinstance(kind, ModelKind):
        return [*stages, [partial(models.check, kind, settings, examples)]]
    stages[0].append(partial(abilities.check, kind, [kind]))
    if isinstance(kind, World) and kind.names_file():
        return [*stages, [lambda: "It names a file, so its items were not checked."]]
    if isinstance(kind, TokenWorld):
        stages += token_worlds.stages(kind)
    if isinstance(kind, QuestionWorld):
        stages += question_worlds.stages(kind)
    if isinstance(kind, TrajectoryWorld):
        stages += trajectory_worlds.stages(kind)
    if isinstance(kind, custom.Diagnostic):
        stages.append([partial(diagnostics.check, kind, settings)])
    return stages


def _check_parameters(kind: Kind) -> None:
    """Specs are stored as JSON, and forms are made from the schema."""
    try:
        kind.model_json_schema()
        stored = kind.model_dump(mode="json"), kind.brief()
        is_kept = all(kind.model_validate(values) == kind for values in stored)
    except Exception as error:
        raise UserError(f"Its parameters cannot be stored: {explain(error)}") from None
    if not is_kept:
        raise UserError(
            "Its parameters change when they are stored as JSON and read again. Give each a "
            "default of its annotated type: a number, a string, a boolean or a tuple of these."
        )
    if not kind.title:
        raise UserError("Its `title` is empty. Remove it, or name the kind for pages.")
