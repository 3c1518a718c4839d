"""What worlds, models, methods and diagnostics share: typed parameters and declared abilities."""

import hashlib
import json
from enum import StrEnum
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


class UserError(Exception):
    """A fault that the user can mend. Its message is shown as it is, so it says what to do."""


class Ability(StrEnum):
    """Something that one kind offers and another needs. Each value completes "needs …"."""

    QUESTIONS = "a world that poses questions"
    ANSWERS = "a model that answers questions"
    TEXT = "a model that reads and writes text"
    TRAINING = "a model that can be fine-tuned"


class Parameters(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Kind(Parameters):
    """A choice in a run spec. Its fields make the form, the API schema and the reference."""

    kind: str
    title: ClassVar[str]
    offers: ClassVar[frozenset[Ability]] = frozenset()
    needs: ClassVar[frozenset[Ability]] = frozenset()

    @classmethod
    def key(cls) -> str:
        return str(cls.model_fields["kind"].default)


def advanced(default: Any, **constraints: Any) -> Any:
    """A parameter that the launch form folds away."""
    return Field(default, json_schema_extra={"advanced": True}, **constraints)


def _as_sequence(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").replace(";", " ").split()
    return [value] if isinstance(value, int | float) else value


def _as_span(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("–", " ").replace(" to ", " ")
    ends = _as_sequence(value)
    return [*ends, *ends] if isinstance(ends, list | tuple) and len(ends) == 1 else ends


Several = Annotated[tuple[T, ...], BeforeValidator(_as_sequence)]
"""A list, which may also be written as one value or as text with commas."""

Span = Annotated[tuple[T, T], BeforeValidator(_as_span)]
"""The lowest and the highest value. One value stands for both."""


def digest(*parts: Any) -> str:
    """A stable 16-digit hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
