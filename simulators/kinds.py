"""What worlds, models, methods and diagnostics share: typed parameters and declared abilities."""

import hashlib
import json
from enum import StrEnum
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from simulators.keyed_parameters import ALWAYS_KEYED
from simulators.spelling import as_sequence, as_span, respell

T = TypeVar("T")


class UserError(Exception):
    """A fault that the user can mend. Its message is shown as it is, so it says what to do."""


class Ability(StrEnum):
    """Something that one kind offers and another needs. Each value completes "needs …"."""

    QUESTIONS = "a world that poses questions"
    AUTOMATON = "a world that is an automaton"
    PROBABILITIES = "a world whose next-token probabilities are known"
    FINITE = "a world whose states can be listed"
    QUANTITIES = "a world with quantities behind its questions"
    PROBE_TARGETS = "a world with quantities or states to probe for"
    OUTPUTS = "a world that poses questions, or a street map"
    NUMERIC = "a world whose answers are numbers"
    WORKING = "a world with worked solutions"
    SIMULATOR = "a world with a simulator to call"
    MOTION = "a world of bodies under constant forces"
    TRAJECTORIES = "a world of trajectories"
    SEQUENCES = "a world that is an automaton, a lever, or has trajectories"
    ORBITS = "a world of orbits"
    TRANSFER = "a world with tasks to transfer to"
    LEVER = "a lever"
    STREETS = "a street map"
    STATEMENTS = "a puzzle of statements"
    ANSWERS = "a model that answers questions"
    TEXT = "a model that reads and writes text"
    NEXT_TOKEN = "a model that predicts a world's tokens"
    TRAINING = "a model that can be fine-tuned"
    PRETRAINING = "a model to train from scratch"
    HIDDEN_STATES = "a model whose activations can be read"
    ADAPTER = "an earlier LoRA run as its model"
    INTERNALS = "a model whose activations and weights are open"
    COORDINATES = "a model that reads coordinates"
    LEARNING = "a model that can learn new tasks on this world's sequences"
    FITTING = "a classical learner"
    CHANCES = "a model that gives the chance that a lever tips left"
    ROUTES = "a model that writes routes"
    ACCEPTANCE = "a model that predicts a world's tokens, or can be asked about statements"


_FOLLOWS_FROM = {
    Ability.SEQUENCES: ({Ability.AUTOMATON}, {Ability.TRAJECTORIES}, {Ability.LEVER}),
    Ability.CHANCES: ({Ability.TEXT}, {Ability.NEXT_TOKEN}, {Ability.FITTING}),
    Ability.PROBE_TARGETS: (
        {Ability.QUANTITIES, Ability.ANSWERS},
        {Ability.AUTOMATON},
        {Ability.LEVER},
        {Ability.ORBITS, Ability.COORDINATES},
    ),
    Ability.LEARNING: (
        {Ability.AUTOMATON, Ability.NEXT_TOKEN},
        {Ability.TRAJECTORIES, Ability.COORDINATES},
    ),
    Ability.OUTPUTS: ({Ability.QUESTIONS}, {Ability.STREETS}),
    Ability.ROUTES: ({Ability.NEXT_TOKEN}, {Ability.TEXT}),
    Ability.ACCEPTANCE: ({Ability.NEXT_TOKEN}, {Ability.TEXT, Ability.STATEMENTS}),
}


def together(*offers: frozenset[Ability]) -> frozenset[Ability]:
    """What some kinds offer as one, with the abilities that follow from theirs."""
    own = frozenset[Ability]().union(*offers)
    return own | {name for name, ways in _FOLLOWS_FROM.items() if any(map(own.issuperset, ways))}


class Parameters(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Kind(Parameters):
    """A choice in a run spec. Its fields make the form, the API schema and the reference."""

    kind: str
    title: ClassVar[str]
    caveat: ClassVar[str] = ""
    """What tables must say beside its results."""
    offers: ClassVar[frozenset[Ability]] = frozenset()
    needs: ClassVar[frozenset[Ability]] = frozenset()

    @classmethod
    def key(cls) -> str:
        return str(cls.model_fields["kind"].default)

    def keyed_values(self) -> dict[str, Any]:
        """Returns the values from which stored keys and the seeds of items are made.

        A parameter that a kind gains later is left out while it has its default, so adding one
        changes no key and no item.
        """
        changed = self.model_dump(exclude_defaults=True)
        keyed = {"kind", *changed, *ALWAYS_KEYED.get(self.kind, ())}
        return self.model_dump(mode="json", include=keyed)

    def brief(self) -> dict[str, Any]:
        """The shortest spec that gives this: its kind and preset, and what departs from them."""
        values, fields = self.model_dump(mode="json"), type(self).model_fields
        basis = {
            name: value
            for name, value in values.items()
            if name in ("kind", "preset") or fields[name].is_required()
        }
        usual = self.model_validate(basis).model_dump(mode="json")
        return basis | {name: value for name, value in values.items() if value != usual[name]}

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        fields = cls.model_fields
        return {
            name: respell(name, value, fields[name].annotation) if name in fields else value
            for name, value in values.items()
        }


def advanced(default: Any, **constraints: Any) -> Any:
    """A parameter that the launch form folds away."""
    return Field(default, json_schema_extra={"advanced": True}, **constraints)


def upload(default: Any = ...) -> Any:
    """A parameter that names a file: a path on the command line, an upload's id once stored."""
    return Field(default, min_length=1, max_length=4096, json_schema_extra={"upload": True})


Several = Annotated[tuple[T, ...], BeforeValidator(as_sequence)]
"""A list, which may also be written as one value or as text with commas."""

Span = Annotated[tuple[T, T], BeforeValidator(as_span)]
"""The lowest and the highest value. One value stands for both."""


def digest(*parts: Any) -> str:
    """A stable 16-digit hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
