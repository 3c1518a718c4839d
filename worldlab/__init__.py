"""Does a model hold a model of the world, or only patterns?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from worldlab._evaluate import evaluate as evaluate
    from worldlab._evaluate import world as world
    from worldlab._exports import BeliefWorld as BeliefWorld
    from worldlab._exports import Diagnostic as Diagnostic
    from worldlab._exports import Item as Item
    from worldlab._exports import Model as Model
    from worldlab._exports import QuestionWorld as QuestionWorld
    from worldlab._exports import TokenWorld as TokenWorld
    from worldlab._exports import TrajectoryWorld as TrajectoryWorld
    from worldlab._exports import register as register
    from worldlab._lab import load_model as load_model
    from worldlab._lab import run as run
    from worldlab._pages import figure as figure
    from worldlab._tables import results as results
    from worldlab._wrap import wrap as wrap

_MODULES = {
    "BeliefWorld": "_exports",
    "Diagnostic": "_exports",
    "Item": "_exports",
    "Model": "_exports",
    "QuestionWorld": "_exports",
    "TokenWorld": "_exports",
    "TrajectoryWorld": "_exports",
    "evaluate": "_evaluate",
    "figure": "_pages",
    "load_model": "_lab",
    "register": "_exports",
    "results": "_tables",
    "run": "_lab",
    "world": "_evaluate",
    "wrap": "_wrap",
}
"""The module that defines each public name."""

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Imports the lab when one of its names is first used, so that `import worldlab` is quick."""
    if name not in _MODULES:
        raise AttributeError(f"module 'worldlab' has no attribute {name!r}")
    return getattr(import_module(f"worldlab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
