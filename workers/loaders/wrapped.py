"""Opens a user's own module: one that was wrapped in this process, or that a plugin loads."""

from evaluation.kinds import require
from evaluation.models.wrapped import Model, Wrapped
from simulators.extras import HasVocabulary
from simulators.kinds import UserError
from workers.loaders import LoadRequest


def load(request: LoadRequest) -> object:
    spec, world, workspace = require(request.model, Model), request.world, request.workspace
    workspace.begin("loading")  # before torch is imported, which takes seconds
    import torch

    from workers.models.wrapped.model import WrappedModel
    from workers.models.wrapped.wrapping import Wrapping

    if not isinstance(spec, Wrapped):
        # If a plugin initialises its weights at random, every attempt and seed gets the same ones.
        torch.manual_seed(0)
    wrapped: object = spec.load(world)
    if not isinstance(wrapped, Wrapped):
        raise UserError(
            f"{type(spec).__name__}.load must return what worldlab.wrap returns, not "
            f"a {type(wrapped).__name__}"
        )
    wrapping = require(wrapped.held(), Wrapping)
    revision = wrapping.digest()
    digest_in_spec = spec.digest if isinstance(spec, Wrapped) else revision
    if request.provenance.get("revision", digest_in_spec) != revision:
        raise UserError(
            f"The weights of {spec.label()} are not those with which this run, or the run that it "
            "builds on, began. Put the earlier weights back, or launch a new run."
        )
    model = WrappedModel.open(wrapping, require(world, HasVocabulary), workspace.heartbeat)
    workspace.note({"revision": revision} | model.provenance())
    return model
