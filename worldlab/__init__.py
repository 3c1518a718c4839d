"""Does a model hold a model of the world, or only patterns?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from worldlab._exports import (
        Diagnostic,
        Item,
        QuestionWorld,
        TokenWorld,
        TrajectoryWorld,
        register,
    )

__all__ = ["Diagnostic", "Item", "QuestionWorld", "TokenWorld", "TrajectoryWorld", "register"]


def __getattr__(name: str) -> Any:
    """Imports the lab when one of its names is first used, so that `import worldlab` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'worldlab' has no attribute {name!r}")
    return getattr(import_module("worldlab._exports"), name)


def __dir__() -> list[str]:
    return list(__all__)
