"""Tries a `worldlab.Diagnostic` in each world until one suits it."""

from collections.abc import Iterator

from evaluation.diagnostics.custom import Diagnostic
from evaluation.kinds import ModelKind
from evaluation.models.controls import Baseline, Oracle
from evaluation.models.scratch import Scratch
from evaluation.results import Metric
from simulators.kinds import UserError, combined_abilities
from simulators.worlds import World
from store.settings import Settings
from workers.conformance.trials import explain, loaded, measure, trial_worlds

_UNITS = 20
_NEEDS_LANGUAGE_MODEL = ("model.answer needs a language model", "model.activations takes sequences")


def check(diagnostic: Diagnostic, settings: Settings) -> str | None:
    small = diagnostic.model_copy(update={"n": min(diagnostic.n, _UNITS), "optional": False})
    failures: dict[str, str] = {}
    for world, model in _trials():
        failure = failures.get(world.title, "")
        if isinstance(model, Scratch) and not failure.startswith("model.activations needs"):
            continue  # torch is imported only for a diagnostic that reads activations
        try:
            metrics = _metrics(small, world, model, settings)
        except Exception as error:
            failures[world.title] = explain(error)
            continue
        if metrics != _metrics(small, world, model, settings):
            raise UserError(
                f"score is not deterministic: two runs in {world.title} gave different values. "
                "Draw all randomness from `rng`."
            )
        if isinstance(model, Oracle):
            _check_direction(small, world, metrics[0], settings)
        return None
    if any(failure.startswith(_NEEDS_LANGUAGE_MODEL) for failure in failures.values()):
        return "It needs a language model, so `score` was not tried to its end."
    worlds_by_failure: dict[str, list[str]] = {}
    for title, failure in failures.items():
        worlds_by_failure.setdefault(failure, []).append(title)
    raise UserError(
        "score fails in every world."
        + "".join(f"\nIn {', '.join(w)}: {failure}" for failure, w in worlds_by_failure.items())
    )


def _trials() -> Iterator[tuple[World, ModelKind]]:
    for world in trial_worlds():
        yield world, Oracle()
        if Scratch().needed() <= combined_abilities(world.offers):
            yield world, Scratch(size="tiny", positions="none")


def _metrics(
    diagnostic: Diagnostic, world: World, kind: ModelKind, settings: Settings
) -> list[Metric]:
    with loaded(kind, world, settings) as model:
        return list(measure(diagnostic, world, model).metrics)


def _check_direction(
    diagnostic: Diagnostic, world: World, oracle: Metric, settings: Settings
) -> None:
    """Raises UserError if the world's first baseline clearly beats the oracle."""
    if not (direction := diagnostic.better.get(oracle.name)) or not world.baselines:
        return
    name = next(iter(world.baselines))
    try:
        baseline = _metrics(diagnostic, world, Baseline(name=name), settings)[0]
    except Exception:
        return  # a run leaves out a control that cannot be scored
    better, worse = (baseline, oracle) if direction == "higher" else (oracle, baseline)
    if better.low is not None and worse.high is not None and better.low > worse.high:
        raise UserError(
            f"The oracle does not score best: in {world.title} its {oracle.name} is "
            f"{oracle.value:.3g}, that of the baseline `{name}` is {baseline.value:.3g}, and "
            f"`better` says {direction}. Correct `better`, or the value that `score` returns."
        )
