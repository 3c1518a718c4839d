"""Builds form fields from a kind's parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from simulators.kinds import Kind
from simulators.spelling import as_key, as_text


@dataclass(frozen=True)
class Field:
    name: str
    """The field's name in the form, such as `method.lora.steps`."""
    parameter: str
    widget: str
    help: str
    value: str
    """The text as the user typed it. An empty field stands for its default."""
    default: str
    options: list[str]
    advanced: bool
    required: bool
    reshapes: bool = False
    """Whether the rest of the form depends on its value."""
    varied: str | None = None
    """The text in its Vary control, or None if it has no such control."""
    selects: bool = False
    """Whether the best of the varied values is chosen on `dev`."""

    automatic: bool = False
    """Whether its default depends on the other choices, so that a list needs an entry for it."""

    @property
    def is_changed(self) -> bool:
        return self.value not in ("", self.default) or bool(self.varied_values)

    @property
    def varied_values(self) -> list[str]:
        """Commas mean a range or thousands, so lines and semicolons separate numbers."""
        separator = r"(?m)^--- *$" if self.widget == "textarea" else r"[;\n]"
        entries = re.split(separator, (self.varied or "").replace("\r\n", "\n"))
        return [entry.strip() for entry in entries if entry.strip()]

    def defaulting_to(self, values: Sequence[Any]) -> Self:
        """Returns the field with its default in each of the form's runs. None keeps the kind's."""
        texts = dict.fromkeys(self.default if v is None else as_text(v) for v in values)
        return replace(self, default=" or ".join(texts) or self.default, automatic=True)

    def offering(self, choices: Mapping[str, str]) -> Self:
        """Returns the field as a drop-down list of `choices`, which maps values to help text."""
        if not choices:
            return self
        wanted = as_key(self.value) or self.default
        described = " ".join(f"`{name}` {text}." for name, text in choices.items() if text)
        return replace(
            self,
            widget="select",
            options=list(choices),
            value=wanted if wanted in choices else next(iter(choices)),
            help=described or self.help,
            reshapes=True,
        )


@cache
def _schema(kind: type[Kind]) -> dict[str, Any]:
    properties: dict[str, Any] = kind.model_json_schema()["properties"]
    for schema in properties.values():
        if choices := schema.get("anyOf", [{}])[0].get("enum"):  # which may be left empty
            schema["enum"] = ["", *choices]
    return {name: schema for name, schema in properties.items() if name != "kind"}


def typed_values(kind: type[Kind], prefix: str, form: Mapping[str, str]) -> dict[str, str]:
    """Returns the kind's spec as typed into the form, with its values still as text."""
    typed = {name: form.get(f"{prefix}.{name}", "").strip() for name in _schema(kind)}
    # A browser sends each line break as CR LF, which would make a prompt differ from a file's.
    given = {name: value.replace("\r\n", "\n") for name, value in typed.items() if value}
    return {"kind": kind.key()} | given


def fields(kind: type[Kind], prefix: str, form: Mapping[str, str]) -> list[Field]:
    """Returns a field for each of the kind's parameters, filled in from the submitted form."""
    preset = getattr(kind, "presets", {}).get(form.get(f"{prefix}.preset"), {})
    return [
        Field(
            name=f"{prefix}.{name}",
            parameter=name,
            widget=_widget(schema),
            help=" ".join(schema.get("description", "").split()),
            value=form.get(f"{prefix}.{name}", ""),
            default=""
            if (default := preset.get(name, schema.get("default"))) == []
            else as_text(default),
            options=schema.get("enum") or schema.get("examples", []),
            advanced=schema.get("advanced", False),
            required="default" not in schema,
            reshapes=name in ("preset", "top_logprobs", "architecture", "weights"),
            varied=form.get(f"{prefix}.{name}:vary", "") if _can_vary(schema) else None,
            selects=f"{prefix}.{name}:select" in form,
        )
        for name, schema in _schema(kind).items()
    ]


def _can_vary(schema: Mapping[str, Any]) -> bool:
    """Returns whether the parameter is a number, a range of numbers or a text of several lines."""
    inner = [*schema.get("anyOf", ()), *schema.get("prefixItems", ())]
    is_number = schema.get("type") in ("integer", "number")
    return is_number or "multiline" in schema or any(map(_can_vary, inner))


def _widget(schema: Mapping[str, Any]) -> str:
    if schema.get("upload"):
        return "upload"
    if "refers_to" in schema:
        return str(schema["refers_to"])
    if schema.get("multiline"):
        return "textarea"
    if "enum" in schema:
        return "select"
    return "checkbox" if schema.get("type") == "boolean" else "text"
