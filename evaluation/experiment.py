"""Carries out one run on its loaded model: applies the method, then runs the diagnostics."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evaluation import statistics
from evaluation.analysis import training_curves
from evaluation.asking import plain_answerer
from evaluation.diagnostics.control_runs import control_reports
from evaluation.grids.dev import measure_on_dev
from evaluation.kinds import ORACLE, SEEN_IN_TRAINING, STEP, UNSEEN, Diagnostic, Subject
from evaluation.model_limits import Limits
from evaluation.protocols import BeyondLimits, Files, Workspace, snapshot_name
from evaluation.results import Metric, Report
from evaluation.specs import RunSpec
from evaluation.training_sets import TrainingSet, seen_in
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from simulators.worlds import Json, World

# Live metrics are recomputed from all units, so they may take only this share of the time.
_SUMMARY_SHARE = 0.05
_CURVES = "curves over training"


def restore(model: object, world: World, ancestors: Sequence[tuple[RunSpec, Files]]) -> Subject:
    """Returns the model as a chain of finished runs left it, ready to be tested in `world`."""
    subject = Subject(model, plain_answerer(model, world))
    for spec, files in ancestors:
        method = spec.method
        seen = subject.items_seen + method.training_items_used()
        subject = replace(subject, model=method.restore(subject.model, files), items_seen=seen)
        if method.trains:
            subject = replace(subject, trained_in=(*subject.trained_in, spec.world))
        subject = replace(subject, answerer=method.answerer(subject, world, spec.seed, files))
    return subject


def run_experiment(
    spec: RunSpec,
    model: object,
    workspace: Workspace,
    ancestors: Sequence[tuple[RunSpec, Files]] = (),
) -> None:
    """Applies the spec's method to the model and runs its diagnostics, resuming stored work."""
    spec = spec.model_copy(update={"world": spec.world.opened(workspace.upload)})
    world, method = spec.world, spec.method
    limits = Limits.of(model, world)
    tested = spec.model_copy(update={"world": limits.world})
    skipped = {diagnostic.kind: limits.why_skipped(diagnostic) for diagnostic in spec.diagnostics}
    done: dict[str, dict[str, Json]] = {
        diagnostic.kind: workspace.finished_units(diagnostic.kind)
        for diagnostic in spec.diagnostics
    }
    evaluations = len(method.evaluation_steps()) * len(spec.diagnostics)

    def plan(subject: Subject, *, trained: bool) -> dict[str, list[str]]:
        units: dict[str, list[str]] = {
            diagnostic.kind: []
            if skipped[diagnostic.kind]
            else limits.fitted(diagnostic).units(tested.world, subject)
            for diagnostic in spec.diagnostics
        }
        workspace.plan(
            {stage: (steps * trained, steps) for stage, steps in method.training_stages().items()}
            | {kind: (len(done[kind]), len(units[kind])) for kind in units}
            | ({_CURVES: (0, evaluations)} if evaluations else {})
        )
        return units

    before = restore(model, world, ancestors)
    plan(before, trained=False)
    method.prepare(before, world, spec.seed, workspace)
    subject = replace(
        restore(model, world, [*ancestors, (spec, workspace)]),
        controls=method.controls(before, world, workspace),
        heartbeat=workspace.heartbeat,
    )
    units = plan(subject, trained=True)  # again, because the method may have added controls
    training_sets = _training_sets([*(earlier for earlier, _ in ancestors), spec], workspace)
    measured: dict[Diagnostic, Report] = {}
    for diagnostic in spec.diagnostics:
        try:
            if reason := skipped[diagnostic.kind]:
                raise BeyondLimits(reason)
            fitted = limits.fitted(diagnostic)
            _diagnose(
                fitted, tested, subject, units[diagnostic.kind], done[diagnostic.kind], workspace
            )
            report = final_report(fitted, tested, done[diagnostic.kind], training_sets, workspace)
            measured[diagnostic] = report = limits.annotated(diagnostic, report)
        except BeyondLimits as error:
            workspace.log(f"{diagnostic.title} is skipped: {error}")
            report = limits.unmeasured(diagnostic, str(error))
        workspace.report(diagnostic.kind, report)
    if spec.select and (first := spec.diagnostics[0]) in measured:
        measure_on_dev(limits.fitted(first), tested.world, subject, spec.seed, workspace)
    if evaluations:
        _evaluate_snapshots(spec, before, limits, measured, workspace)


def _evaluate_snapshots(
    spec: RunSpec,
    before: Subject,
    limits: Limits,
    final_reports: Mapping[Diagnostic, Report],
    workspace: Workspace,
) -> None:
    """Tests the weights that training stored at some steps, and adds the metrics to the reports.

    This happens once training has ended, so no diagnostic can change it, not even by fine-tuning.
    A step's metrics follow the final ones, because a run's score is its first metric.
    """
    steps, versions = spec.method.evaluation_steps(), spec.scorer_versions()
    tested = spec.model_copy(update={"world": limits.world})
    metrics = {diagnostic: list(report.metrics) for diagnostic, report in final_reports.items()}
    for diagnostic, final in metrics.items():
        if any(STEP in metric.labels for metric in final):
            raise UserError(
                f"method.evaluate_at: {diagnostic.title} uses the label `{STEP}` itself. "
                "Rename that label, or leave evaluate_at out."
            )
    for position, step in enumerate(steps):
        subject = None
        for index, (diagnostic, report) in enumerate(final_reports.items()):
            workspace.advance(_CURVES, position * len(spec.diagnostics) + index)
            # The scorer is part of the name, so that a resumed run never mixes two scorers.
            name = f"{diagnostic.kind} {versions[diagnostic.kind]} at step {step}"
            fitted, is_done = limits.fitted(diagnostic), f"{name} is done"
            units = workspace.finished_units(name)
            if not workspace.finished_units(is_done):
                workspace.log(f"{diagnostic.title}: testing the weights of step {step}")
                subject = subject or replace(
                    spec.method.subject_at(step, before, spec.world, spec.seed, workspace),
                    heartbeat=workspace.heartbeat,
                )
                pending = [
                    unit for unit in fitted.units(tested.world, subject) if unit not in units
                ]
                for unit_result in fitted.measure(tested.world, subject, pending, spec.seed):
                    workspace.remember(name, unit_result.units)
                    units |= unit_result.units
                    workspace.heartbeat()
                workspace.remember(is_done, {"done": True})
            metrics[diagnostic] += _metrics_at(step, fitted, tested, units, workspace)
            curve = training_curves.of_run(diagnostic, spec.world, metrics[diagnostic])
            figures = report.figures | ({training_curves.FIGURE_NAME: curve} if curve else {})
            workspace.report(diagnostic.kind, Report(list(metrics[diagnostic]), figures))
    workspace.advance(_CURVES, len(steps) * len(spec.diagnostics))
    for step in steps:
        workspace.discard(snapshot_name(step))


def _metrics_at(
    step: int, diagnostic: Diagnostic, spec: RunSpec, units: dict[str, Json], workspace: Workspace
) -> list[Metric]:
    """Returns a step's metrics, without the baselines, which are the same at every step."""
    baselines = {ORACLE, *spec.world.baselines, *diagnostic.references}
    metrics = final_report(diagnostic, spec, units, [], workspace).metrics
    kept = (metric for metric in metrics if metric.labels.get("control") not in baselines)
    return statistics.labelled(kept, **{STEP: step})


def _training_sets(lineage: Sequence[RunSpec], workspace: Workspace) -> list[TrainingSet]:
    """Returns the training sets of a chain of runs that use the last world's vocabulary."""
    world = lineage[-1].world
    if not isinstance(world, TokenWorld):
        return []
    training_sets, items_seen = [lineage[0].model.training_set(world)], 0
    for spec in lineage:
        if items := spec.method.training_items_used():
            its_world = world if spec is lineage[-1] else spec.world.opened(workspace.upload)
            training_sets.append(spec.method.training_set(its_world, spec.seed, items_seen))
            items_seen += items
    return [s for s in training_sets if s and s.world.vocabulary() == world.vocabulary()]


def _diagnose(
    diagnostic: Diagnostic,
    spec: RunSpec,
    subject: Subject,
    units: list[str],
    done: dict[str, Json],
    workspace: Workspace,
) -> None:
    """Runs the units that are not done yet, and reports interim metrics along the way."""
    pending = [unit for unit in units if unit not in done]
    workspace.log(f"{diagnostic.title}: {len(pending)} of {len(units)} to do")
    workspace.advance(diagnostic.kind, len(done))
    next_summary = 0.0
    for unit_result in diagnostic.measure(spec.world, subject, pending, spec.seed):
        workspace.record(diagnostic.kind, unit_result)
        done |= unit_result.units
        if len(done) < len(units) and (start := time.monotonic()) >= next_summary:
            workspace.report(diagnostic.kind, diagnostic.summarise(spec.world, done))
            next_summary = start + (time.monotonic() - start) / _SUMMARY_SHARE


def final_report(
    diagnostic: Diagnostic,
    spec: RunSpec,
    units: dict[str, Json],
    training_sets: Sequence[TrainingSet],
    workspace: Workspace,
) -> Report:
    """Returns the report with its controls and, after training, the metrics on unseen sequences."""
    world, unseen = spec.world, None
    report = diagnostic.summarise(world, units)
    metrics = list(report.metrics)
    if training_sets and (sequences := diagnostic.sampled_sequences(world)):
        seen = seen_in(training_sets, sequences, workspace.heartbeat)
        unseen = ~seen
        metrics.append(statistics.proportion(SEEN_IN_TRAINING, "id", int(seen.sum()), len(seen)))
        metrics += statistics.labelled(diagnostic.summarise_subset(world, units, unseen), **UNSEEN)
    controls = control_reports(diagnostic, world, spec.seed, unseen, workspace)
    return diagnostic.with_controls(Report(metrics, report.figures), controls)
