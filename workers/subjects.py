"""From stored runs to the model with which they began."""

from collections.abc import Sequence

from evaluation.kinds import PlainModelKind, require
from evaluation.models.earlier_run import EarlierRun
from evaluation.models.endpoint import Endpoint
from evaluation.models.hf import HuggingFace
from evaluation.models.scratch import Scratch
from evaluation.protocols import DOWNLOADING, Workspace
from evaluation.specs import RunSpec
from simulators.extras import HasVocabulary
from simulators.kinds import UserError
from simulators.trajectories import TrajectoryWorld
from store.files import RunFiles
from store.settings import Settings
from store.tables import Run
from workers.models.hf import sources


def with_files(settings: Settings, runs: Sequence[Run]) -> list[tuple[RunSpec, RunFiles]]:
    return [(RunSpec.model_validate(r.spec), RunFiles(settings, r.id, r.files)) for r in runs]


def root_model(
    settings: Settings, specs: Sequence[RunSpec], runs: Sequence[Run], workspace: Workspace
) -> object:
    """`specs` is a lineage, and `runs` as much of it as is stored; the first pins the revision."""
    root, seed, world = specs[0].model, specs[0].seed, specs[-1].world.opened(workspace.upload)
    if isinstance(root, PlainModelKind):
        for notice in root.check_uploads(world, specs[-1].diagnostics, workspace.upload):
            workspace.log(notice)
        return root.build(world, seed, workspace)
    if isinstance(root, Scratch):
        workspace.begin("loading")
        from workers.models.scratch.position_model import PositionNetwork
        from workers.models.scratch.token_model import ScratchModel

        start = seed, settings.device, workspace.heartbeat
        network = (
            PositionNetwork.open(root, world, *start)
            if isinstance(world, TrajectoryWorld)
            else ScratchModel.open(root, require(world, HasVocabulary), *start)
        )
        workspace.note(network.provenance())
        return network
    for later in specs[1:]:
        if limit := require(later.model, EarlierRun).max_new_tokens:
            root = root.model_copy(update={"max_new_tokens": limit})
    if isinstance(root, Endpoint):
        return _served(settings, root, runs, workspace)
    spec = require(root, HuggingFace)
    workspace.begin(DOWNLOADING)
    revision = runs[0].provenance.get("revision", spec.revision) if runs else spec.revision
    source = sources.fetch(spec.name, revision, settings.all_model_folders)
    workspace.note({"revision": source.revision})
    workspace.begin("loading")
    from workers import loading  # torch takes seconds to import, and oracles do without it

    model = loading.open_model(spec, source, settings, workspace.log, workspace.heartbeat)
    workspace.note(model.provenance())
    return model


def _served(
    settings: Settings, spec: Endpoint, runs: Sequence[Run], workspace: Workspace
) -> object:
    from workers.endpoint import EndpointModel  # its client is slow to import

    server = settings.endpoint(spec.name)
    if runs and (first := runs[0].provenance.get("model", server.model)) != server.model:
        raise UserError(
            f"The endpoint {spec.name} served {first} when this run began, and now serves "
            f"{server.model}. Clone the run instead."
        )
    model = EndpointModel(spec, server, workspace)
    workspace.note(model.provenance())
    return model
