"""Shrinks any run or study to a smoke run, which tries all of its steps in seconds.

The rule goes by the names of parameters, so it applies to a plugin's kinds too. Worlds stay as they
are. Each run's `smoke` keeps the values that were replaced, so that it has the labels and the place
in a view that the real run would have, and a key that no real run has.
"""

from contextlib import suppress
from typing import Any, TypeVar

from pydantic import ValidationError

from evaluation.models.hf import STAND_IN, HuggingFace
from evaluation.models.scratch import Scratch
from evaluation.specs import MAX_NAME, RunSpec, StudySpec
from simulators.kinds import Kind

R = TypeVar("R", bound=RunSpec)
K = TypeVar("K", bound=Kind)

CAPS = {
    **dict.fromkeys(("batch_size", "shots", "tasks", "columns", "depth"), 2),
    **dict.fromkeys(("compression_suffixes", "distinction_suffixes"), 2),
    **dict.fromkeys(("n", "dev_items", "threshold_items", "examples", "walks", "boundary_size"), 4),
    **dict.fromkeys(("samples", "probe_samples", "max_queries"), 12),
    **dict.fromkeys(("steps", "dev_checks", "generations"), 1),
}
"""The most that each parameter of a method or a diagnostic is, unless its minimum is higher."""
_UNBOUNDED_IF_NONE = ("n", "dev_items")
_NEW_TOKENS, _BINS = 8, 64
_LAYERS = 2  # With one layer, a probe has no layers to compare.
_SUFFIX = " (smoke)"


def shrunk_study(study: StudySpec) -> StudySpec:
    """Returns the study with the first seed of each grid, and with every run shrunk."""
    grids = tuple(grid.model_copy(update={"seeds": grid.seeds[:1]}) for grid in study.all_grids())
    runs = study.model_copy(update={"grid": None, "grids": grids}).all_runs()
    name = study.name.removesuffix(_SUFFIX)[: MAX_NAME - len(_SUFFIX)] + _SUFFIX
    labels = {run.label for run in runs}
    shrunk = [
        shrunk_run(run, keeps_network=run.model.parent_id() not in (None, *labels)) for run in runs
    ]
    return study.with_runs(shrunk).model_copy(update={"name": name})


def shrunk_run(run: R, *, keeps_network: bool) -> R:
    """Returns the smoke run. `keeps_network` says that its model is that of a stored run."""
    if run.smoke is not None:
        return run
    # The names and numbers of the real network's layers mean nothing in the tiny one.
    of_network = {} if keeps_network else {"targets": ("v_proj",), "layers": (1,)}
    model = _changed(run.model, _of_model(run.model))
    method, *diagnostics = (
        _changed(kind, _capped(kind) | _tuples(kind, of_network))
        for kind in (run.method, *run.diagnostics)
    )
    pairs = {"model": (run.model, model), "method": (run.method, method)}
    pairs |= {d.kind: (d, shrunk) for d, shrunk in zip(run.diagnostics, diagnostics, strict=True)}
    replaced = {
        part: real.model_dump(mode="json", include=names)
        for part, (real, shrunk) in pairs.items()
        if (
            names := {
                name for name, value in _values(real).items() if value != getattr(shrunk, name)
            }
        )
    }
    kinds = {"model": model, "method": method, "diagnostics": tuple(diagnostics)}
    return run.model_copy(update=kinds | {"smoke": replaced})


def _values(kind: Kind) -> dict[str, Any]:
    """Returns the kind's parameters. Iterating over it would give its cached properties too."""
    return {name: getattr(kind, name) for name in type(kind).model_fields}


def _of_model(model: Kind) -> dict[str, Any]:
    if isinstance(model, HuggingFace):
        of_checkpoint = dict.fromkeys(("revision", "vocabulary", "start_token"))
        plain = {"precision": "float32", "quantization": "none", "thinking": False}
        return {"name": STAND_IN, "max_new_tokens": _NEW_TOKENS} | of_checkpoint | plain
    if isinstance(model, Scratch):
        layers = min(model.shape().layers, _LAYERS)
        return {"size": "tiny", "layers": layers, "bins": model.bins and min(model.bins, _BINS)}
    if model.kind == "run" and _values(model)["max_new_tokens"]:
        return {"max_new_tokens": _NEW_TOKENS}
    return {}


def _capped(kind: Kind) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in _values(kind).items():
        if name in CAPS and (type(value) is int or (value is None and name in _UNBOUNDED_IF_NONE)):
            limits = type(kind).model_fields[name].metadata
            cap = max([CAPS[name], *(getattr(limit, "ge", 0) for limit in limits)])
            values[name] = cap if value is None else min(value, cap)
    return values | ({"evaluate_at": (1,)} if _values(kind).get("evaluate_at") else {})


def _tuples(kind: Kind, values: dict[str, Any]) -> dict[str, Any]:
    """Returns those of the values whose parameter the kind has as a list that is not empty."""
    listed = {name for name, value in _values(kind).items() if value and isinstance(value, tuple)}
    return {name: v for name, v in values.items() if name in listed}


def _changed(kind: K, values: dict[str, Any]) -> K:
    """Returns the kind with these values, or with as many of them as it accepts."""

    def with_values(start: K, update: dict[str, Any]) -> K:
        type(start).model_validate(_values(start) | update)
        return start.model_copy(update=update)  # a parameter that was left out stays so

    with suppress(ValidationError):
        return with_values(kind, values)
    for name, value in values.items():
        with suppress(ValidationError):
            kind = with_values(kind, {name: value})
    return kind
