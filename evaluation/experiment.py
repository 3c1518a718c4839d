"""Carries out one run, given its loaded model: prepare, then measure what is still missing."""

import time
from collections.abc import Sequence
from dataclasses import replace

from evaluation.asking import plain_answerer
from evaluation.kinds import Diagnostic, Subject
from evaluation.protocols import Files, Workspace
from evaluation.results import Report
from evaluation.specs import RunSpec
from simulators.worlds import Json, World

# Live metrics are recomputed from all units, so they may take only this share of the time.
_SUMMARY_SHARE = 0.05


def restore(model: object, world: World, ancestors: Sequence[tuple[RunSpec, Files]]) -> Subject:
    """The model as a chain of finished runs left it, to be asked in `world`."""
    subject = Subject(model, plain_answerer(model, world))
    for spec, files in ancestors:
        method = spec.method
        seen = subject.items_seen + method.items_taught()
        subject = replace(subject, model=method.restore(subject.model, files), items_seen=seen)
        subject = replace(subject, answerer=method.answerer(subject, world, spec.seed, files))
    return subject


def conduct(
    spec: RunSpec,
    model: object,
    workspace: Workspace,
    ancestors: Sequence[tuple[RunSpec, Files]] = (),
) -> None:
    spec = spec.model_copy(update={"world": spec.world.opened(workspace.upload)})
    world, method = spec.world, spec.method
    done: dict[str, dict[str, Json]] = {
        each.kind: workspace.finished_units(each.kind) for each in spec.diagnostics
    }

    def plan(subject: Subject, *, trained: bool) -> dict[str, list[str]]:
        units: dict[str, list[str]] = {
            each.kind: each.units(world, subject) for each in spec.diagnostics
        }
        workspace.plan(
            {stage: (steps * trained, steps) for stage, steps in method.training_stages().items()}
            | {kind: (len(done[kind]), len(units[kind])) for kind in units}
        )
        return units

    before = restore(model, world, ancestors)
    plan(before, trained=False)
    method.prepare(before, world, spec.seed, workspace)
    subject = replace(
        restore(model, world, [*ancestors, (spec, workspace)]),
        controls=method.controls(before, world, workspace),
        pulse=workspace.pulse,
    )
    units = plan(subject, trained=True)  # again, because the method may have added controls
    for each in spec.diagnostics:
        _diagnose(each, spec, subject, units[each.kind], done[each.kind], workspace)


def _diagnose(
    diagnostic: Diagnostic,
    spec: RunSpec,
    subject: Subject,
    units: list[str],
    done: dict[str, Json],
    workspace: Workspace,
) -> None:
    pending = [unit for unit in units if unit not in done]
    workspace.log(f"{diagnostic.title}: {len(pending)} of {len(units)} to do")
    workspace.advance(diagnostic.kind, len(done))
    next_summary = 0.0
    for finding in diagnostic.measure(spec.world, subject, pending, spec.seed):
        workspace.record(diagnostic.kind, finding)
        done |= finding.units
        if len(done) < len(units) and (start := time.monotonic()) >= next_summary:
            workspace.report(diagnostic.kind, diagnostic.summarise(spec.world, done))
            next_summary = start + (time.monotonic() - start) / _SUMMARY_SHARE
    final = diagnostic.summarise(spec.world, done)
    controls = diagnostic.controls(spec.world)
    workspace.report(diagnostic.kind, Report([*final.metrics, *controls], final.figures))
