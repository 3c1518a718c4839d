"""Checks a run against what the operator has declared about its endpoint."""

from collections.abc import Sequence

from evaluation.diagnostics.automata.myhill_nerode import MyhillNerode
from evaluation.diagnostics.sequences import top_k
from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.kinds import Diagnostic
from evaluation.models import token_text
from evaluation.models.endpoint import Endpoint
from simulators.extras import HasStatements
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from simulators.worlds import World
from store.settings import Settings


def check(
    settings: Settings, model: Endpoint, world: World, diagnostics: Sequence[Diagnostic]
) -> list[str]:
    """Returns notices to show before the run starts. Raises UserError if it cannot work."""
    server = settings.endpoint(model.name)
    if model.spend_limit:
        server.check_spend_limit(model.spend_limit, "model.")
    if (model.top_logprobs or 0) > server.top_logprobs:
        offered = f"at most {server.top_logprobs}" if server.top_logprobs else "no"
        raise UserError(
            f"model.top_logprobs: the lab's settings say that the endpoint {model.name} returns "
            f"{offered} log-probabilities"
        )
    scores_tokens = any(isinstance(diagnostic, NextToken) for diagnostic in diagnostics)
    samples_suffixes = not isinstance(world, HasStatements) and any(
        isinstance(diagnostic, MyhillNerode) for diagnostic in diagnostics
    )
    if not (isinstance(world, TokenWorld) and (scores_tokens or samples_suffixes)):
        return []
    if not model.top_logprobs:
        if server.top_logprobs:
            raise UserError(
                f"model.top_logprobs: set it, to at most {server.top_logprobs}, so that the "
                f"endpoint {model.name} predicts the world's tokens"
            )
        return []  # the check of abilities refuses the run
    model.refuse_prompt_for_tokens()
    try:
        token_text.spelled_for_server(world.vocabulary(), chat=server.api == "chat")
    except UserError as error:
        raise UserError(f"model.name: {error}") from None

    notices = [
        f"The endpoint {model.name} lists only its {model.top_logprobs} likeliest continuations, "
        "and takes at least one request for each prefix. A run fails after "
        f"{min(server.max_requests, model.max_requests or server.max_requests):,} requests."
    ]
    if (needed := top_k.legal_tokens_to_list(world)) > model.top_logprobs:
        problem = (
            f"{world.title} often has {needed} legal tokens, which a list of {model.top_logprobs} "
            "cannot hold"
        )
        if samples_suffixes:
            raise UserError(
                f"model.top_logprobs: {problem}, so even a perfect model's Myhill–Nerode trials "
                "would be undecided. Raise it, or use a local model"
            )
        notices.append(f"{problem}. Expect legal predictions to be scored, but not the loss.")
    return notices
