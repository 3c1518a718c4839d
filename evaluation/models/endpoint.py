"""Models behind an OpenAI-compatible server."""

from typing import Any, Literal

from pydantic import Field, field_validator

from evaluation.models.hf import MAX_NEW_TOKENS
from evaluation.models.prompted import PromptedModel
from simulators.kinds import Ability, advanced, combined_abilities
from simulators.worlds import World


class Endpoint(PromptedModel):
    """A model on a server such as vLLM, Ollama or a hosted API, which the lab's settings name."""

    kind: Literal["endpoint"] = "endpoint"
    title = "Endpoint"
    loader = "endpoint"
    offers = frozenset({Ability.ANSWERS, Ability.TEXT, Ability.TOP_TOKENS})

    name: str = Field(max_length=80, json_schema_extra={"refers_to": "endpoint"})
    """The name of an endpoint in WORLDLAB_ENDPOINTS."""
    max_new_tokens: int | None = advanced(None, ge=1, le=MAX_NEW_TOKENS)
    """The most tokens in a reply. The default leaves room for an answer, but not for reasoning."""
    max_requests: int | None = advanced(None, ge=1, le=10_000_000)
    """The most requests that the run may send before it fails. The lab's own limit is the default,
    and cannot be exceeded.
    """
    spend_limit: float | None = Field(None, gt=0, le=1e9)
    """The most that each run may spend, if the lab knows the endpoint's prices. A run that stops
    there can be continued. By default, and at most, the lab's limit.
    """
    top_logprobs: int | None = Field(None, ge=2, le=1_000_000)
    """How many of the likeliest tokens to ask for with their log-probabilities, up to the number
    that the lab declares. The next-token and Myhill–Nerode tests need this.
    """

    @field_validator("name")
    @classmethod
    def _normalise_name(cls, name: str) -> str:
        return name.strip().lower()

    def keyed_values(self) -> dict[str, Any]:
        """Leaves out the spending limit, which changes no result."""
        return {name: v for name, v in super().keyed_values().items() if name != "spend_limit"}

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        if self.top_logprobs:
            return frozenset()
        return frozenset({Ability.TOP_TOKENS, Ability.ACCEPTANCE}) - combined_abilities(
            world.offers, frozenset({Ability.TEXT})
        )

    def endpoint_name(self) -> str:
        return self.name

    def label(self) -> str:
        return f"Endpoint: {self.name}"
