"""The defaults of a model or a method that depend on what it is combined with.

They apply only to parameters that a spec leaves out, and are then written into the stored spec.
Worldlab 0.1 refused every combination that gets them.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from evaluation.kinds import Method, ModelKind
from evaluation.methods.lora import TextTraining
from evaluation.models.scratch import Scratch
from simulators.kinds import Ability, Kind
from simulators.worlds import World

K = TypeVar("K", bound=Kind)
Defaults = Mapping[str, Any]

_FOR_CHARACTERS: Mapping[str, Defaults] = {
    # Every network that reads characters, and then the exceptions by architecture.
    "model": {"reads": "characters", "precision": "bfloat16"},
    "transformer": {"positions": "coupled", "context": 2048},
    # Every method that trains such a network, and then the exceptions by architecture and kind.
    "method": {
        "weights": "all",
        "steps": 3000,
        "batch_size": 16,
        "learning_rate": 2e-3,
        "dev_items": 128,
    },
    "method of transformer": {"optimiser": "muon", "learning_rate": 0.004},
    "stepwise": {"steps": 5000, "batch_size": 32, "working": "logarithms", "random_units": True},
    "selective": {"steps": 1000},
}
# A rate that suits an adapter would overwrite what a pretrained model has learned.
_FOR_ALL_PRETRAINED_WEIGHTS: Defaults = {"learning_rate": 1e-4}

_PARAMETERS = frozenset(_FOR_ALL_PRETRAINED_WEIGHTS).union(*_FOR_CHARACTERS.values())


def dependent_parameters(kind: type[Kind]) -> frozenset[str]:
    """Returns the kind's parameters whose defaults may depend on the rest of the run."""
    return _PARAMETERS.intersection(
        kind.model_fields if issubclass(kind, Scratch | TextTraining) else ()
    )


def written(kind: Kind) -> dict[str, Any]:
    """Returns the values of the dependent parameters that the kind's spec did not leave out."""
    names = dependent_parameters(type(kind)) & kind.model_fields_set
    return kind.model_dump(mode="json", include=set(names))


def of_model(world: World | type[World], model: ModelKind, method: Method) -> Defaults:
    """Returns the model's defaults that differ when this method is the first to be applied."""
    trains_on_text = isinstance(method, TextTraining) and Ability.QUESTIONS in world.offers
    if isinstance(model, Scratch) and trains_on_text:
        return {**_FOR_CHARACTERS["model"], **_FOR_CHARACTERS.get(model.architecture, {})}
    return {}


def is_untrained_reader(model: ModelKind, first_method: Method) -> bool:
    """Returns whether a spec asks for characters although its method does not train on text."""
    return reads_characters(model) and not isinstance(first_method, TextTraining)


def reads_characters(model: ModelKind) -> bool:
    return isinstance(model, Scratch) and model.reads == "characters"


def of_method(root: ModelKind, method: Method) -> Defaults:
    """Returns the method's defaults that differ for a chain of runs that began with `root`."""
    if not isinstance(method, TextTraining):
        return {}
    if isinstance(root, Scratch) and reads_characters(root):
        keys = "method", f"method of {root.architecture}", method.kind
        defaults = {name: v for key in keys for name, v in _FOR_CHARACTERS.get(key, {}).items()}
        return {name: v for name, v in defaults.items() if name in type(method).model_fields}
    return {} if method.adapter() else _FOR_ALL_PRETRAINED_WEIGHTS


def applied(kind: K, defaults: Defaults) -> K:
    """Returns the kind with these defaults for the parameters that its spec left out."""
    missing = {name: v for name, v in defaults.items() if name not in kind.model_fields_set}
    return kind.model_copy(update=missing) if missing else kind


def resolved_method(root: ModelKind, method: Method) -> Method:
    return applied(method, of_method(root, method))


def resolved(
    world: World | type[World], model: ModelKind, method: Method
) -> tuple[ModelKind, Method]:
    """Returns the model and the method of a run, each with the defaults that the other implies.

    If the model is an earlier run, the method's defaults are left for `resolved_method`.
    """
    if model.parent_id():
        return model, method
    model = applied(model, of_model(world, model, method))
    return model, resolved_method(model, method)


def brief(kind: Kind, defaults: Defaults) -> dict[str, Any]:
    """Returns the shortest spec that gives this kind where these defaults apply."""
    values = kind.brief() | kind.model_dump(mode="json", include=set(defaults))
    return {name: v for name, v in values.items() if name not in defaults or v != defaults[name]}


def may_apply(model: ModelKind, method: Method) -> bool:
    """Returns whether any dependent default can apply to a run of this model and method."""
    return isinstance(method, TextTraining) and bool(
        isinstance(model, Scratch) or model.parent_id() or not method.adapter()
    )


def may_train_all_weights(method: Method) -> bool:
    """Returns whether it trains all weights, or leaves `weights` for an earlier run to decide."""
    left_out = dependent_parameters(type(method)) - method.model_fields_set
    return method.trains_all_weights() or "weights" in left_out
