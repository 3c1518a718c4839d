"""Carries out one run, given its loaded model: prepare, then measure what is still missing."""

import time
from collections.abc import Sequence

from evaluation.asking import plain_answerer
from evaluation.kinds import Diagnostic, Subject
from evaluation.protocols import CHECKPOINT, TRAINING, Files, Workspace
from evaluation.results import Report
from evaluation.specs import RunSpec
from simulators.worlds import Json, World

# Live metrics are recomputed from all units, so they may take only this share of the time.
_SUMMARY_SHARE = 0.05


def restore(model: object, world: World, ancestors: Sequence[tuple[RunSpec, Files]]) -> Subject:
    """The model as a chain of finished runs left it, to be asked in `world`."""
    subject = Subject(model, plain_answerer(model, world))
    for spec, files in ancestors:
        subject = Subject(spec.method.restore(subject.model, files), subject.answerer)
        subject = Subject(subject.model, spec.method.answerer(subject, world, spec.seed, files))
    return subject


def conduct(
    spec: RunSpec,
    model: object,
    workspace: Workspace,
    ancestors: Sequence[tuple[RunSpec, Files]] = (),
) -> None:
    world, steps = spec.world, spec.method.training_steps()
    before = restore(model, world, ancestors)
    work = [(d, d.units(world, before), workspace.finished_units(d.kind)) for d in spec.diagnostics]
    workspace.plan(
        ({TRAINING: (0, steps)} if steps else {})
        | {diagnostic.kind: (len(done), len(units)) for diagnostic, units, done in work}
    )
    spec.method.prepare(before.model, world, spec.seed, workspace)
    if steps:
        workspace.discard(CHECKPOINT)
        workspace.advance(TRAINING, steps)
    subject = restore(model, world, [*ancestors, (spec, workspace)])
    for diagnostic, units, done in work:
        _diagnose(diagnostic, spec, subject, units, done, workspace)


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
