"""What worlds, models, methods and diagnostics share: typed parameters and declared abilities."""

import hashlib
import inspect
import json
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from simulators.keyed_parameters import ALWAYS_KEYED
from simulators.spelling import as_sequence, as_span, respell

T = TypeVar("T")


class UserError(Exception):
    """A fault that the user can mend. Its message is shown as it is, so it says what to do."""


_RULES: list[tuple[frozenset["Ability"], "Ability"]] = []


class Ability(StrEnum):
    """Something that one kind offers and another needs. Each value completes "needs …".

    A set after the wording holds abilities from which, taken together, this one follows. A kind
    can add an ability with `Ability.declare`, and a rule with `follows_from`.
    """

    def __new__(cls, wording: str, *ways: set[Any]) -> Self:
        ability = str.__new__(cls, wording)
        ability._value_ = wording
        for way in ways:
            ability.follows_from(*way)
        return ability

    @classmethod
    def declare(cls, name: str, wording: str) -> Self:
        """Returns a new ability, which the API's catalog lists under `name`."""
        ability = str.__new__(cls, wording)
        ability._name_, ability._value_ = name.upper(), wording
        return ability

    def follows_from(self, *abilities: "Ability") -> None:
        """Declares that kinds which together offer all of these offer this ability too."""
        _RULES.append((frozenset(abilities), self))

    QUESTIONS = "a world that poses questions"
    AUTOMATON = "a world that is an automaton"
    PROBABILITIES = "a world whose next-token probabilities are known"
    FINITE = "a world whose states can be listed"
    QUANTITIES = "a world with quantities behind its questions"
    ORBITS = "a world of orbits"
    LEVER = "a lever"
    STREETS = "a street map"
    OUTPUTS = "a world that poses questions, or a street map", {QUESTIONS}, {STREETS}
    NUMERIC = "a world whose answers are numbers"
    WORKING = "a world with worked solutions"
    SIMULATOR = "a world with a simulator to call"
    MOTION = "a world of bodies under constant forces"
    TRAJECTORIES = "a world of trajectories"
    SEQUENCES = (
        "a world that is an automaton, a lever, or has trajectories",
        {AUTOMATON},
        {TRAJECTORIES},
        {LEVER},
    )
    TRANSFER = "a world with tasks to transfer to"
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
    LEARNING = (
        "a model that can learn new tasks on this world's sequences",
        {AUTOMATON, NEXT_TOKEN},
        {TRAJECTORIES, COORDINATES},
    )
    PROBE_TARGETS = (
        "a world with quantities or states to probe for",
        {QUANTITIES, ANSWERS},
        {AUTOMATON},
        {LEVER},
        {TRAJECTORIES, COORDINATES},
    )
    FITTING = "a classical learner"
    CHANCES = (
        "a model that gives the chance that a lever tips left",
        {TEXT},
        {NEXT_TOKEN},
        {FITTING},
    )
    ROUTES = "a model that writes routes", {NEXT_TOKEN}, {TEXT}
    ACCEPTANCE = (
        "a model that predicts a world's tokens, or can be asked about statements",
        {NEXT_TOKEN},
        {TEXT, STATEMENTS},
    )


def together(*offers: frozenset[Ability]) -> frozenset[Ability]:
    """Returns what some kinds offer as one, with the abilities that follow from theirs."""
    offered = frozenset[Ability]().union(*offers)
    following = {ability for given, ability in _RULES if given <= offered}
    return offered if following <= offered else together(offered | following)


class Parameters(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Kind(Parameters):
    """A choice in a run spec. Its fields make the form, the API schema and the reference."""

    kind: str
    title: ClassVar[str]
    """Names it on pages. By default it is made from `kind`."""
    caveat: ClassVar[str] = ""
    """What tables must say beside its results."""
    offers: ClassVar[frozenset[Ability]] = frozenset()
    needs: ClassVar[frozenset[Ability]] = frozenset()

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        cls.__doc__ = cls.__doc__ or ""
        if "title" not in vars(cls) and "kind" in inspect.get_annotations(cls):
            cls.title = title_from(cls.key())

    @classmethod
    def key(cls) -> str:
        """Returns the name under which specs store it: `package/name` for a plugin's kind."""
        return str(cls.model_fields["kind"].default)

    def keyed_values(self) -> dict[str, Any]:
        """Returns the values from which stored keys and the seeds of items are made.

        A parameter that a built-in kind gains later is left out while it has its default, so adding
        one changes no key and no item. All of a plugin's count, because its defaults may change.
        """
        changed = self.model_dump(exclude_defaults=True)
        keyed = {"kind", *changed, *ALWAYS_KEYED.get(self.kind, type(self).model_fields)}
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
        if values.get("kind") == bare_name(cls.key()):
            values = values | {"kind": cls.key()}
        return {
            name: respell(name, value, fields[name].annotation) if name in fields else value
            for name, value in values.items()
        }


def is_plugin(key: str) -> bool:
    return "/" in key


def bare_name(key: str) -> str:
    """Returns a kind's name without the package of its plugin."""
    return key.rpartition("/")[2]


def title_from(key: str) -> str:
    return bare_name(key).replace("_", " ").capitalize()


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
