"""One module for each way of loading a model. A model kind names its module as its `loader`.

Each module has a function `load(request)`. Only the module that a run needs is imported, because
torch takes seconds to import and an oracle does without it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from evaluation.kinds import ModelKind
from evaluation.protocols import Workspace
from evaluation.specs import RunSpec
from simulators.worlds import Json, World
from store.settings import Settings


@dataclass(frozen=True)
class LoadRequest:
    model: ModelKind
    """The model with which the chain of runs began."""
    seed: int
    """The seed of the first run of the chain."""
    world: World
    """The world in which the model is to be tested, with its files read."""
    spec: RunSpec
    """The last run of the chain."""
    provenance: Mapping[str, Json]
    """What the first run recorded when it loaded the model, so that the same one is loaded now."""
    settings: Settings
    workspace: Workspace
