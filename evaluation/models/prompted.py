"""The system prompt and the prompt template, which local models and endpoints share."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from evaluation.kinds import Diagnostic, ModelKind
from simulators.kinds import Ability, UserError, is_plugin
from simulators.worlds import World

PLACEHOLDER = "{question}"
MAX_PROMPT_LENGTH = 10_000
PROMPT_PARAMETERS = ("system_prompt", "prompt_template")
_SAVED_LINE_END = re.compile(r"\r\n?")


def with_prompt_parameters(model: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns a stored model spec with the prompt parameters, which the first release lacked."""
    if model["kind"] not in ("hf", "endpoint"):
        return model
    return {**model, **{name: model.get(name) for name in PROMPT_PARAMETERS}}


def _text_field() -> Any:
    extra: dict[str, Any] = {"advanced": True, "multiline": True}
    return Field(None, max_length=MAX_PROMPT_LENGTH, json_schema_extra=extra)


class PromptedModel(ModelKind):
    """A model that reads text.

    Its prompt settings belong to the model, so that every method, diagnostic and later run that
    gives the model a text gives it in the same way.
    """

    system_prompt: str | None = _text_field()
    """Instructions that precede every prompt. A model with no system role reads them as its first
    paragraph."""
    prompt_template: str | None = _text_field()
    """Text around every question, in examples and training too. `{question}` marks the question's
    place, and all other braces are plain text."""

    @field_validator(*PROMPT_PARAMETERS, mode="before")
    @classmethod
    def _clean_text(cls, text: object) -> object:
        """A form sends CRLF, and a YAML block ends in a newline. Neither makes another prompt."""
        if not isinstance(text, str):
            return text
        if "\x00" in text:
            raise ValueError("must not contain the NUL character")
        return _SAVED_LINE_END.sub("\n", text).strip() or None

    @field_validator("system_prompt")
    @classmethod
    def _has_no_placeholder(cls, text: str | None) -> str | None:
        if text and PLACEHOLDER in text:
            raise ValueError(f"{PLACEHOLDER} is replaced only in prompt_template, so put it there")
        return text

    @field_validator("prompt_template")
    @classmethod
    def _has_one_placeholder(cls, template: str | None) -> str | None:
        if template is None or template == PLACEHOLDER:
            return None
        if (count := template.count(PLACEHOLDER)) != 1:
            raise ValueError(f"must contain {PLACEHOLDER} exactly once, not {count} times")
        if f"{{{PLACEHOLDER}}}" in template:
            raise ValueError(f"write {PLACEHOLDER} with single braces; no brace needs escaping")
        return template

    def templated(self, question: str) -> str:
        """Returns the question inside the template. Neither text is interpreted in any way."""
        before, _, after = (self.prompt_template or PLACEHOLDER).partition(PLACEHOLDER)
        return before + question + after

    def after_system_prompt(self, text: str) -> str:
        """Returns the text after the system prompt, for a model that has no system role."""
        return f"{self.system_prompt}\n\n{text}" if self.system_prompt else text

    def check_diagnostic(self, world: World, diagnostic: Diagnostic) -> None:
        """Refuses what is known at launch. A model refuses the rest when it is first asked."""
        needs = diagnostic.needs
        # A plugin may give the model texts of its own, and an endpoint writes its routes as text.
        gives_texts = (
            Ability.QUESTIONS in world.offers
            or is_plugin(diagnostic.kind)
            or (self.endpoint_name() and Ability.STREETS in world.offers)
        )
        reads_tokens = needs & {Ability.NEXT_TOKEN, Ability.TOP_TOKENS, Ability.LEARNING}
        if reads_tokens or not gives_texts:
            self.refuse_prompt(f"{diagnostic.title} gives the model tokens, not questions")

    def refuse_prompt(self, reason: str, path: str = "") -> None:
        """Raises UserError if a prompt is set. `reason` says why it could not be applied."""
        for name in PROMPT_PARAMETERS:
            if getattr(self, name):
                raise UserError(f"{path}{name}: {reason}, so this would not be used. Leave it out")

    def refuse_prompt_for_tokens(self) -> None:
        """Raises UserError if a prompt is set, for a model that is to predict a world's tokens."""
        self.refuse_prompt("the model predicts the world's tokens here, with no question", "model.")
