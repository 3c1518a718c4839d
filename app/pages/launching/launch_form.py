"""Converts the launch form's typed text to a spec."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, cast

from pydantic import ValidationError

from app import problems
from app.pages.launching.fields import Field, fields, typed_values
from app.problems import Problem
from evaluation.kinds import Method, ModelKind
from evaluation.lineage import Lineage
from evaluation.methods import defaults
from evaluation.methods.zero_shot import ZeroShot
from evaluation.registry import KINDS
from evaluation.specs import BY_KEY, Grid, RunSpec, StudySpec, default_diagnostics
from evaluation.studies import questions
from simulators.kinds import Ability, Kind, bare_name, combined_abilities
from simulators.worlds import World

MAX_MODELS = 100
_ONE_VALUE = (
    "this is one value, because commas and spaces mean a range or thousands here. "
    "Put each value on its own line, or semicolons between them"
)


@dataclass(frozen=True)
class Choice:
    """One kind as the form shows it, with its fields."""

    kind: type[Kind]
    prefix: str
    fields: list[Field]
    chosen: bool = True
    missing: str = ""
    """The abilities that the kind needs and the chosen world and models lack."""


def _unchecked(method: type[Kind]) -> Method:
    """Returns a method with its defaults, even if it has required parameters."""
    return cast(Method, method.model_construct(kind=method.model_fields["kind"].default))


def _showing(choice: Choice, by_run: Sequence[defaults.Defaults]) -> Choice:
    """Returns the choice with the defaults that it has in each of the form's runs."""
    dependent = defaults.dependent_parameters(choice.kind)
    shown = [
        field.defaulting_to([values.get(field.parameter) for values in by_run])
        if field.parameter in dependent
        else field
        for field in choice.fields
    ]
    return replace(choice, fields=shown)


class Invalid(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


class LaunchForm:
    """The state of the launch form.

    Its values are named `world.KIND.x`, `model.KEY.KIND.x`, `method.KIND.x` and
    `diagnostic.KIND.x`. KEY only tells models apart, so removing a model renames no field.
    """

    def __init__(self, values: dict[str, str], earlier: Mapping[str, Lineage]) -> None:
        """`earlier` maps the id of each run that the form names to its lineage."""
        self.values, self._earlier = values, earlier
        self._refusals: list[Problem] = []
        """Why the choices, as they were sent, cannot be launched."""
        self._shows_ticks = "ticks" in values
        """Whether the values come from the page, where an unticked box is a choice."""
        self.world = self._select("worlds", "world")
        keys = [
            n for n in values if n.startswith("model.") and n.removeprefix("model.").isdecimal()
        ]
        if len(keys) > MAX_MODELS:
            self._refusals.append(Problem("models", f"choose at most {MAX_MODELS} models"))
        self.models = {key: self._select("models", key) for key in keys[:MAX_MODELS]}
        self.models = self.models or {"model.0": self._select("models", "model.0")}
        self.models = {key: self._in_world(model) for key, model in self.models.items()}
        methods = self._ticked("methods", "method", lambda kind: self._offered([_unchecked(kind)]))
        self.methods = list(map(self._with_method_defaults, methods))
        chosen = [_unchecked(method.kind) for method in methods if method.chosen]
        offered = self._offered(chosen)
        self.diagnostics = self._ticked("diagnostics", "diagnostic", lambda _: offered)
        self.models = {k: self._with_model_defaults(m, chosen) for k, m in self.models.items()}

    @property
    def methods_reshape(self) -> bool:
        """Whether the ticked methods decide a model's defaults, and so what can be tested."""
        models, has_text = self.models.values(), Ability.QUESTIONS in self.world.kind.offers
        return has_text and any(defaults.dependent_parameters(model.kind) for model in models)

    def _select(self, group: str, name: str) -> Choice:
        kinds = KINDS[group]
        if name in self.values and self.values[name] not in kinds:
            self._refusals.append(Problem(group, f"choose a kind of {group.removesuffix('s')}"))
        kind = kinds.get(self.values.get(name, "")) or next(iter(kinds.values()))
        prefix = f"{name}.{kind.key()}"
        return Choice(kind, prefix, fields(kind, prefix, self.values))

    def _in_world(self, model: Choice) -> Choice:
        """Gives the model's fields the choices that the chosen world declares for them."""
        kind, world = cast(type[ModelKind], model.kind), cast(type[World], self.world.kind)
        offering = [f.offering(kind.choices(f.parameter, world)) for f in model.fields]
        return replace(model, fields=offering)

    def _as_shown(self, model: Choice) -> ModelKind:
        """Returns the model with unchecked values. Only those that were typed count as written."""
        shown: dict[str, Any] = {f.parameter: f.value or f.default for f in model.fields}
        typed = {field.parameter for field in model.fields if field.value}
        return cast(type[ModelKind], model.kind).model_construct(typed, **shown)

    def _lineage(self, model: Choice) -> Lineage | None:
        return self._earlier.get(self.values.get(f"{model.prefix}.id", ""))

    def _with_method(self, model: Choice, method: Method) -> ModelKind:
        return defaults.resolved(self._world_kind, self._as_shown(model), method)[0]

    @property
    def _world_kind(self) -> type[World]:
        return cast(type[World], self.world.kind)

    def _offered(self, methods: Sequence[Method]) -> frozenset[Ability]:
        """Returns the abilities of the world and of every model with each of these methods."""
        offers, lacks = [], []
        for model, method in product(self.models.values(), methods or [ZeroShot()]):
            kind, lineage = self._with_method(model, method), self._lineage(model)
            offers.append(lineage.offers if lineage else kind.offered())
            lacks.append(kind.lacks(self._world_kind))
        offered = combined_abilities(self.world.kind.offers, frozenset.intersection(*offers))
        return offered.difference(*lacks)

    def _with_model_defaults(self, model: Choice, methods: Sequence[Method]) -> Choice:
        shown = self._as_shown(model)
        return _showing(model, [defaults.of_model(self._world_kind, shown, m) for m in methods])

    def _with_method_defaults(self, choice: Choice) -> Choice:
        method = _unchecked(choice.kind)
        if weights := self.values.get(f"{choice.prefix}.weights"):
            method = method.model_copy(update={"weights": weights})
        roots = [
            lineage.root if (lineage := self._lineage(model)) else self._with_method(model, method)
            for model in self.models.values()
        ]
        return _showing(choice, [defaults.of_method(root, method) for root in roots])

    def _ticked(
        self, group: str, name: str, offered: Callable[[type[Kind]], frozenset[Ability]]
    ) -> list[Choice]:
        """Lists the kinds that could work in the chosen world.

        While the form is being filled in, it unticks what cannot run and ticks a usual choice if
        nothing is left. The user sees both. A launch does neither, and is refused instead.
        """
        offers = [kind.offers for part in ("models", "methods") for kind in KINDS[part].values()]
        at_most = combined_abilities(self.world.kind.offers, *offers)
        kinds = {key: kind for key, kind in KINDS[group].items() if kind.needs <= at_most}
        possible = [key for key, kind in kinds.items() if kind.needs <= offered(kind)]
        ticked = [key for key in possible if f"{name}.{key}" in self.values]
        usual = [kind.key() for kind in default_diagnostics() if kind.key() in possible]
        is_launch = self._shows_ticks and self.values.get("action") in ("launch", "report")
        # Unticking a method may itself refresh the form, which must not tick it again.
        is_emptied = group == "methods" and self._shows_ticks and self.methods_reshape
        is_emptied = is_emptied and not any(f"{name}.{key}" in self.values for key in kinds)
        chosen = ticked if is_launch or is_emptied else ticked or (usual or possible)[:1]
        for key, kind in KINDS[group].items():
            if f"{name}.{key}" in self.values and key not in possible:
                needs = " and ".join(sorted(kind.needs - offered(kind)))
                message = f"{kind.title} was ticked, but it needs {needs}, which these choices lack"
                self._refusals.append(Problem(group, message))
        return [
            Choice(
                kind,
                f"{name}.{key}",
                fields(kind, f"{name}.{key}", self.values),
                chosen=key in chosen,
                missing=" and ".join(sorted(kind.needs - offered(kind))),
            )
            for key, kind in kinds.items()
        ]

    @property
    def model_kinds(self) -> dict[str, str]:
        """The titles of the model kinds that work in the chosen world or are already chosen."""
        offered = combined_abilities(self.world.kind.offers)
        chosen = {model.kind for model in self.models.values()}
        kinds = KINDS["models"].items()
        return {key: kind.title for key, kind in kinds if kind.needs <= offered or kind in chosen}

    def _chosen(self) -> dict[str, list[Choice]]:
        groups = {
            "models": self.models.values(),
            "methods": self.methods,
            "diagnostics": self.diagnostics,
        }
        return {name: [c for c in choices if c.chosen] for name, choices in groups.items()}

    def _varied(self) -> dict[str, Field]:
        """Returns the fields whose Vary control holds values, by their paths in a sweep."""
        varied: dict[str, Any] = {}
        for group, choices in ({"worlds": [self.world]} | self._chosen()).items():
            for position, choice in enumerate(choices):
                which = position if group == "models" else bare_name(choice.kind.key())
                owner = group.removesuffix("s") + f".{which}" * (len(choices) > 1)
                varied |= {f"{owner}.{f.parameter}": f for f in choice.fields if f.varied_values}
        return varied

    def grid(self) -> Grid:
        """Returns exactly what was ticked and typed. Raises Invalid if that cannot be launched."""
        return self._grid(("methods", "diagnostics"))

    def _grid(self, required: tuple[str, ...]) -> Grid:
        def typed(choice: Choice) -> dict[str, str]:
            first = {
                f.parameter: v for f in choice.fields if f.required for v in f.varied_values[:1]
            }
            return first | typed_values(choice.kind, choice.prefix, self.values)

        chosen = self._chosen()
        for group in ("methods", "diagnostics") if self._shows_ticks else ():
            chosen[group] = [choice for choice in chosen[group] if choice.prefix in self.values]
        empty = [Problem(group, "tick at least one") for group in required if not chosen[group]]
        if self._refusals or empty:
            raise Invalid(self._refusals or empty)
        values: dict[str, Any] = {
            n: list(map(typed, group)) for n, group in chosen.items() if group
        }
        values |= {"world": typed(self.world), "seeds": self.values.get("seeds", "").strip() or "0"}
        varied = self._varied()
        for path, field in varied.items():
            first, *others = field.varied_values
            if field.widget != "textarea" and not others and re.search(r"[,\s]", first):
                raise Invalid([Problem(f"sweep.{path}", _ONE_VALUE)])
        values["sweep"] = {path: field.varied_values for path, field in varied.items()}
        values["select"] = [path for path, field in varied.items() if field.selects]
        try:
            return Grid.model_validate(values, context=BY_KEY)
        except ValidationError as error:
            raise Invalid(problems.from_errors(error.errors())) from None

    def card_spec(self) -> RunSpec:
        """Returns the run from which a report card is planned.

        Ticked diagnostics keep the settings that the form shows, and the card adds the others.
        """
        grid = self._grid(("methods",))
        if grid.size() > 1:
            message = "A report card is of one model, one method and one seed."
            raise Invalid([Problem("", message)])
        run = grid.runs()[0]
        values = {name: getattr(run, name) for name in ("world", "model", "method", "seed")}
        if "diagnostics" in grid.model_fields_set:
            values["diagnostics"] = run.diagnostics
        return RunSpec.model_validate(values)

    def spec(self) -> RunSpec | StudySpec:
        grid, name = self.grid(), self.values.get("name", "").strip()
        question = self.values.get("question", "").strip()
        if grid.size() == 1 and not (name or question):
            return grid.runs()[0]
        labels = ", ".join(method.label() for method in grid.methods)
        if grid.sweep:  # a method's label may hold a value that is now varied
            names = dict.fromkeys(field.parameter for field in self._varied().values())
            swept = " and ".join(names).replace("_", " ")
            labels = f"{', '.join(method.title for method in grid.methods)} by {swept}"
        name = name or f"{grid.world.title}: {labels}"[:80]
        try:
            return StudySpec(name=name, question=question, grid=grid, **self._inherited(grid))
        except ValidationError as error:
            raise Invalid(problems.from_errors(error.errors())) from None

    def _inherited(self, grid: Grid) -> dict[str, Any]:
        """Returns the views of the question from which the form started, and its description.

        The description names the question's own choices, so any change of them drops it.
        """
        if not (start := questions().get(self.values.get("start", ""))):
            return {}
        is_unchanged = grid.size() == start.size() and grid.runs() == start.all_runs()
        return {"views": start.views, "description": start.description * is_unchanged}

    def field_of(self, problem: Problem) -> str:
        """Returns the name of the form field, or else the group, that a problem is about."""
        group, *rest = problem.path.split(".")
        if group == "sweep" and (field := self._varied().get(".".join(rest))):
            return f"{field.name}:vary"
        if group == "world":
            return ".".join([self.world.prefix, *rest[:1]])
        if not rest and group in ("models", "methods", "diagnostics"):
            return group
        choices = self._chosen().get(group.removesuffix("s") + "s", [])
        index = (
            int(rest.pop(0)) if rest and rest[0].isdecimal() else 0 if len(choices) == 1 else None
        )
        return (
            ".".join([choices[index].prefix, *rest[:1]]) if choices and index is not None else group
        )
