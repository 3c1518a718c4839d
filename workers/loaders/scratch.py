"""Makes a network with random weights for the world's tokens, coordinates or text."""

from evaluation.kinds import require
from evaluation.models.scratch import Scratch
from simulators.extras import HasVocabulary
from simulators.trajectories import TrajectoryWorld
from workers.loaders import LoadRequest


def load(request: LoadRequest) -> object:
    spec, world, workspace = require(request.model, Scratch), request.world, request.workspace
    workspace.begin("loading")  # before torch is imported, which takes seconds
    from workers.models.scratch.position_model import PositionNetwork
    from workers.models.scratch.text_model import CharacterModel
    from workers.models.scratch.token_model import ScratchModel

    start = request.seed, request.settings.device, workspace.heartbeat
    network = (
        CharacterModel.open(spec, *start)
        if spec.reads == "characters"
        else PositionNetwork.open(spec, world, *start)
        if isinstance(world, TrajectoryWorld)
        else ScratchModel.open(spec, require(world, HasVocabulary), *start)
    )
    provenance = network.provenance()
    if provenance["precision"] != spec.precision:
        workspace.log(f"This device has no native {spec.precision}, so training uses float32")
    workspace.note(provenance)
    return network
