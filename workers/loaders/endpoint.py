"""Connects to the model behind an OpenAI-compatible server."""

from evaluation.kinds import require
from evaluation.models.endpoint import Endpoint
from simulators.kinds import UserError
from store.runs import endpoint_checks
from workers.endpoint import EndpointModel
from workers.endpoint_tokens import TopTokensModel
from workers.loaders import LoadRequest


def load(request: LoadRequest) -> object:
    spec = require(request.model, Endpoint)
    server = request.settings.endpoint(spec.name)
    if (first := request.provenance.get("model", server.model)) != server.model:
        raise UserError(
            f"The endpoint {spec.name} served {first} when this run began, and now serves "
            f"{server.model}. Clone the run instead."
        )
    endpoint_checks.check(request.settings, spec, request.world, request.spec.diagnostics)
    if "top_logprobs" in request.provenance and request.provenance["api"] != server.api:
        raise UserError(
            f"The endpoint {spec.name} used the {request.provenance['api']} API when this run "
            f"began, and now uses {server.api}. Clone the run instead."
        )
    kind = TopTokensModel if spec.top_logprobs else EndpointModel
    model = kind(spec, server, request.workspace)
    request.workspace.note(model.provenance())
    return model
