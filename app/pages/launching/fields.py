"""Builds form fields from a kind's parameters."""

from collections.abc import Mapping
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

    @property
    def is_changed(self) -> bool:
        return self.value not in ("", self.default)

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
    return {"kind": kind.key()} | {name: value for name, value in typed.items() if value}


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
            reshapes=name == "preset",
        )
        for name, schema in _schema(kind).items()
    ]


def _widget(schema: Mapping[str, Any]) -> str:
    if schema.get("upload"):
        return "upload"
    if "refers_to" in schema:
        return str(schema["refers_to"])
    if "enum" in schema:
        return "select"
    return "checkbox" if schema.get("type") == "boolean" else "text"
