"""Measures the oracle and the baselines with the same code that measures a run's model."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator

from evaluation import statistics
from evaluation.asking import plain_answerer
from evaluation.kinds import ORACLE, UNSEEN, Diagnostic, PlainModelKind, Subject
from evaluation.models.controls import Baseline, Oracle
from evaluation.protocols import Array, Workspace
from evaluation.results import TASK, Report
from simulators.worlds import Json, World

_CACHE_SIZE = 256
# The runs of a study share their controls. `lru_cache` cannot leave the workspace out of its key.
_cache: OrderedDict[Hashable, dict[str, Report]] = OrderedDict()


def named_model(name: str) -> PlainModelKind:
    """Returns the model kind for a control's name, which may be a baseline that a world defines."""
    return Oracle() if name == ORACLE else Baseline().model_copy(update={"name": name})


def control_reports(
    diagnostic: Diagnostic, world: World, seed: int, unseen: Array | None, workspace: Workspace
) -> dict[str, Report]:
    """Returns the headline metrics and the `control_figures` of each control, by its name.

    `unseen` marks the test sequences that the run's model was not trained on. The controls are also
    scored on that subset.
    """
    subset = None if unseen is None else unseen.tobytes()
    key = diagnostic, world, seed if diagnostic.uses_seed else None, subset
    if key not in _cache:
        _cache[key] = {
            name: _measure_control(model, diagnostic, world, seed, unseen, workspace)
            for name, model in _control_models(diagnostic, world, seed, workspace)
        }
    _cache.move_to_end(key)
    if len(_cache) > _CACHE_SIZE:
        _cache.popitem(last=False)
    return dict(_cache[key])


def _control_models(
    diagnostic: Diagnostic, world: World, seed: int, workspace: Workspace
) -> Iterator[tuple[str, object]]:
    """Yields the name and the model of each control, building one model at a time."""
    for name in diagnostic.control_models(world):
        yield name, named_model(name).build(world, seed, workspace)
    yield from diagnostic.reference_models(world).items()


def _measure_control(
    model: object,
    diagnostic: Diagnostic,
    world: World,
    seed: int,
    unseen: Array | None,
    workspace: Workspace,
) -> Report:
    """Runs the diagnostic on one control, and keeps its figures, overall and task metrics."""
    subject = Subject(
        model, plain_answerer(model, world), heartbeat=workspace.heartbeat, is_control=True
    )
    units: dict[str, Json] = {}
    for unit_result in diagnostic.measure(world, subject, diagnostic.units(world, subject), seed):
        workspace.heartbeat()
        units |= unit_result.units
    report = diagnostic.summarise(world, units)
    metrics = [metric for metric in report.metrics if metric.labels.keys() <= {TASK}]
    if unseen is not None:
        metrics += statistics.labelled(diagnostic.summarise_subset(world, units, unseen), **UNSEEN)
    figures = {name: f for name, f in report.figures.items() if name in diagnostic.control_figures}
    return Report(metrics, figures)
