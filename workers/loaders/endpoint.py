"""Connects to the model behind an OpenAI-compatible server."""

from evaluation.kinds import require
from evaluation.models.endpoint import Endpoint
from simulators.kinds import UserError
from workers.endpoint import EndpointModel
from workers.loaders import LoadRequest


def load(request: LoadRequest) -> object:
    spec = require(request.model, Endpoint)
    server = request.settings.endpoint(spec.name)
    if (first := request.provenance.get("model", server.model)) != server.model:
        raise UserError(
            f"The endpoint {spec.name} served {first} when this run began, and now serves "
            f"{server.model}. Clone the run instead."
        )
    model = EndpointModel(spec, server, request.workspace)
    request.workspace.note(model.provenance())
    return model
