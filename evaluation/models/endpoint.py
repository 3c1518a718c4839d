"""Models behind an OpenAI-compatible server."""

from typing import Literal

from pydantic import Field, field_validator

from evaluation.models.hf import MAX_NEW_TOKENS
from evaluation.models.prompted import PromptedModel
from simulators.kinds import Ability, advanced


class Endpoint(PromptedModel):
    """A model on a server such as vLLM, Ollama or a hosted API, which the lab's settings name."""

    kind: Literal["endpoint"] = "endpoint"
    title = "Endpoint"
    loader = "endpoint"
    offers = frozenset({Ability.ANSWERS, Ability.TEXT})

    name: str = Field(max_length=80, json_schema_extra={"refers_to": "endpoint"})
    """The name of an endpoint in WORLDLAB_ENDPOINTS."""
    max_new_tokens: int | None = advanced(None, ge=1, le=MAX_NEW_TOKENS)
    """The most tokens in a reply. By default, ample for an answer without reasoning."""
    max_requests: int | None = advanced(None, ge=1, le=10_000_000)
    """The run fails rather than send more requests. By default, and at most, the lab's limit."""

    @field_validator("name")
    @classmethod
    def _normalise_name(cls, name: str) -> str:
        return name.strip().lower()

    def endpoint_name(self) -> str:
        return self.name

    def label(self) -> str:
        return f"Endpoint: {self.name}"
