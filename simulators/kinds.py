"""The base of worlds, models, methods and diagnostics: typed parameters and abilities."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from simulators.keyed_parameters import ALWAYS_KEYED
from simulators.spelling import as_sequence, as_span, respell

T = TypeVar("T")


class UserError(Exception):
    """An error that the user can fix. Its message is shown unchanged, so it says what to do."""


_RULES: list[tuple[frozenset["Ability"], "Ability"]] = []


class Ability(StrEnum):
    """A capability that one kind offers and another needs, such as having readable activations.

    Each value completes the sentence "This needs …". A set after the wording lists abilities that
    together imply this one. A plugin can add an ability with `Ability.declare`, and such an
    implication with `follows_from`.
    """

    def __new__(cls, wording: str, *implied_by: set[Any]) -> Self:
        ability = str.__new__(cls, wording)
        ability._value_ = wording
        for abilities in implied_by:
            ability.follows_from(*abilities)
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
    TOKENS = "a world of tokens"
    BELIEFS = "a world with beliefs about a hidden state"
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
    ARITHMETIC = "a world that can ask its questions as bare arithmetic"
    CONTRASTS = "a world whose prompts can be changed in one number"
    TRAJECTORIES = "a world of trajectories"
    SEQUENCES = (
        "a world that is an automaton, a hidden process or a lever, or has trajectories",
        {TOKENS},
        {TRAJECTORIES},
        {LEVER},
    )
    TRANSFER = "a world with tasks to transfer to"
    STATEMENTS = "a puzzle of statements"
    ANSWERS = "a model that answers questions"
    TEXT = "a model that reads and writes text"
    NEXT_TOKEN = "a model that predicts a world's tokens"
    TOP_TOKENS = (
        "a model that predicts a world's tokens, or an endpoint with top_logprobs",
        {NEXT_TOKEN},
    )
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
    EDITABLE_STATE = (
        "a world that is an automaton, or a text model in a world with numbers to change",
        {AUTOMATON},
        {CONTRASTS, TEXT},
    )
    FITTING = "a classical learner"
    CHANCES = (
        "a model that gives the probability that a lever tips left",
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


Ability.TOKENS.follows_from(Ability.AUTOMATON)
Ability.ACCEPTANCE.follows_from(Ability.TOP_TOKENS)


def combined_abilities(*offers: frozenset[Ability]) -> frozenset[Ability]:
    """Returns the union of several kinds' abilities, plus all abilities that these imply."""
    offered = frozenset[Ability]().union(*offers)
    implied = {ability for given, ability in _RULES if given <= offered}
    return offered if implied <= offered else combined_abilities(offered | implied)


class Parameters(BaseModel):
    """An immutable set of validated parameters, which rejects unknown names."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Kind(Parameters):
    """A type of world, model, method or diagnostic that a run spec can choose.

    Its fields are its parameters. The launch form, the API schema and the reference page are
    generated from them.
    """

    kind: str
    title: ClassVar[str]
    """The name shown on pages. By default it is derived from `kind`."""
    caveat: ClassVar[str] = ""
    """A warning that tables show beside this kind's results."""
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
        """Returns the parameter values that are hashed into stored keys and the seeds of items.

        A parameter that a built-in kind gains later is left out while it has its default, so adding
        one changes no key and no item. All of a plugin's parameters are included, because their
        defaults may change.
        """
        changed = self.model_dump(exclude_defaults=True)
        keyed = {"kind", *changed, *ALWAYS_KEYED.get(self.kind, type(self).model_fields)}
        return self.model_dump(mode="json", include=keyed)

    def brief(self) -> dict[str, Any]:
        """Returns the shortest equivalent spec.

        It holds the kind, the preset, the required parameters, and the parameters that differ from
        the defaults which those imply.
        """
        values, fields = self.model_dump(mode="json"), type(self).model_fields
        basis = {
            name: value
            for name, value in values.items()
            if name in ("kind", "preset") or fields[name].is_required()
        }
        defaults = _implied_values(type(self), json.dumps(basis))
        return basis | {name: value for name, value in values.items() if value != defaults[name]}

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


@lru_cache(maxsize=1024)
def _implied_values(kind: type[Kind], given: str) -> Mapping[str, Any]:
    """Returns all values of the kind with these given as JSON. Every label of a run needs them."""
    return kind.model_validate(json.loads(given)).model_dump(mode="json")


def is_plugin(key: str) -> bool:
    return "/" in key


def bare_name(key: str) -> str:
    """Returns a kind's name without the package of its plugin."""
    return key.rpartition("/")[2]


def title_from(key: str) -> str:
    return bare_name(key).replace("_", " ").capitalize()


def advanced(default: Any, **constraints: Any) -> Any:
    """Declares a parameter that the launch form lists under its advanced options."""
    return Field(default, json_schema_extra={"advanced": True}, **constraints)


def upload(default: Any = ...) -> Any:
    """Declares a file parameter: a path on the command line, and an upload's id once stored."""
    return Field(default, min_length=1, max_length=4096, json_schema_extra={"upload": True})


Several = Annotated[tuple[T, ...], BeforeValidator(as_sequence)]
"""A list, which may also be written as one value or as text with commas."""

Span = Annotated[tuple[T, T], BeforeValidator(as_span)]
"""A range given by its lowest and highest value. A single value stands for both."""


def digest(*parts: Any) -> str:
    """Returns a stable hash of JSON values, as 16 hexadecimal digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
