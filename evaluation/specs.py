"""Run specs and study specs as users write them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product, starmap
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_serializer,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticKnownError, core_schema

from evaluation.declarations.needs import Needs
from evaluation.declarations.views import Presentation
from evaluation.grids.dev import MeasurableOnDev
from evaluation.grids.sweep import Candidates, Sweep
from evaluation.kinds import Diagnostic, Method, ModelKind
from evaluation.methods import defaults
from evaluation.methods.zero_shot import ZeroShot
from evaluation.plugins.world_keys import world_key
from evaluation.registry import BASES, KINDS, find
from simulators.kinds import (
    Kind,
    Parameters,
    Several,
    combined_abilities,
    is_plugin,
)
from simulators.spelling import as_key
from simulators.worlds import World

MAX_STUDY_RUNS = 2000
MAX_NAME = 80
MAX_NESTING, MAX_VALUES = 20, 500_000
TOO_DEEP = f"it is nested more deeply than the limit of {MAX_NESTING} levels"


def _within_limits(values: Any) -> Any:
    """Refuses a spec that is too large or deep, as YAML aliases can make of a small file."""
    level, count = [values], 0
    for _ in range(MAX_NESTING + 1):
        parts = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        if (count := count + sum(map(len, parts))) > MAX_VALUES:
            raise ValueError(f"it holds more values than the limit of {MAX_VALUES:,}")
        if not (level := [entry for part in parts for entry in part]):
            return values
    raise ValueError(TOO_DEEP)


BY_KEY = {"by_key": True}
"""The validation context of specs that the lab wrote, in which a bare name is a built-in kind."""


@dataclass(frozen=True)
class _Registered:
    """Validates a field against the kinds that are registered in a group at that moment."""

    group: str

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        union: Any = Annotated[reduce(or_, KINDS[self.group].values()), Field(discriminator="kind")]
        return handler(TypeAdapter(union).core_schema)

    def _validate(self, value: Any, info: ValidationInfo) -> Any:
        """Returns the kind that a value names. It may be a name alone, in any letter case."""
        if isinstance(value, BASES[self.group]):
            return value
        values = {"kind": value} if isinstance(value, str) else value
        if not isinstance(values, dict):
            raise PydanticKnownError("model_attributes_type")
        if "kind" not in values:
            raise PydanticKnownError("union_tag_not_found", {"discriminator": "'kind'"})
        name, members = as_key(str(values["kind"])), KINDS[self.group]
        kind = members.get(name) if info.context == BY_KEY else find(self.group, name)
        if kind is None:
            expected = ", ".join(map(repr, members))
            context = {"discriminator": "'kind'", "tag": name, "expected_tags": expected}
            raise PydanticKnownError("union_tag_invalid", context)
        return kind.model_validate(values | {"kind": kind.key()})


def _refuse_duplicates(diagnostics: Sequence[Kind]) -> Sequence[Kind]:
    if len({diagnostic.kind for diagnostic in diagnostics}) < len(diagnostics):
        raise ValueError("name each kind once")
    return diagnostics


def default_diagnostics() -> list[type[Diagnostic]]:
    """Returns the kinds that may run when a spec names none, the preferred one first."""
    kinds = [kind for kind in KINDS["diagnostics"].values() if kind.default_priority is not None]
    return sorted(kinds, key=lambda kind: kind.default_priority)


def _choose_diagnostics(values: dict[str, Any]) -> tuple[Any, ...]:
    """Returns the first default diagnostic that can run with the world and the models.

    If none can, it returns the first that suits the world, so that the error can name it.
    """
    world, models = values["world"], values.get("models") or [values["model"]]
    methods = values.get("methods") or [values.get("method") or ZeroShot()]
    models = [defaults.resolved(world, *pair)[0] for pair in product(models, methods)]
    offered = combined_abilities(
        world.offers, frozenset.intersection(*(model.offered() for model in models))
    )
    kinds = default_diagnostics()
    offered = offered.difference(*(model.lacks(type(world)) for model in models))
    possible = (kind for kind in kinds if kind.needs <= offered)
    suited = (kind for kind in kinds if kind.needs & world.offers)
    return (next(chain(possible, suited, kinds)).model_validate({}),)


if TYPE_CHECKING:
    WorldSpec = World
    ModelSpec = ModelKind
    MethodSpec = Method
    DiagnosticSpec = Diagnostic
else:  # FastAPI would list the base classes among the API's schemas
    WorldSpec, ModelSpec, MethodSpec, DiagnosticSpec = (
        Annotated[Any, _Registered(group)] for group in BASES
    )
Diagnostics = Annotated[
    tuple[DiagnosticSpec, ...],
    Field(min_length=1, max_length=20),
    BeforeValidator(lambda value: [value] if isinstance(value, str | dict | Kind) else value),
    AfterValidator(_refuse_duplicates),
]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00-\x1f]+$")]


def scorer_version(world: World, diagnostic: Diagnostic) -> str:
    """Returns `W.D`: the world's scorer version, then the diagnostic's."""
    return f"{world.results_version()}.{diagnostic.scorer_version}"


class RunSpec(Parameters):
    """One world, model and method, some diagnostics and a seed."""

    world: WorldSpec
    model: ModelSpec
    method: MethodSpec = ZeroShot()
    diagnostics: Diagnostics = Field(default_factory=_choose_diagnostics)
    """By default the simplest one that can run, such as `accuracy` or `next_token`."""
    seed: Seed = 0
    select: Candidates = Field({}, max_length=20, exclude_if=lambda select: not select)
    """Set by a grid's `select`: the values among which this run's are one candidate."""
    smoke: dict[str, dict[str, Any]] | None = Field(None, exclude_if=lambda smoke: smoke is None)
    """Set in a smoke run: the values that it replaced, under `model`, `method` or a diagnostic."""

    _limits = model_validator(mode="before")(_within_limits)

    @model_validator(mode="after")
    def _resolve_defaults(self) -> Self:
        model, method = defaults.resolved(self.world, self.model, self.method)
        vars(self).update(model=model, method=method)  # a validator cannot return a copy
        return self

    def continuing(self, root: ModelKind) -> Self:
        """Returns the spec with its method's defaults for a chain that began with `root`."""
        method = defaults.resolved_method(root, self.method)
        return self if method is self.method else self.model_copy(update={"method": method})

    @model_validator(mode="after")
    def _check_select(self) -> Self:
        for path, values in self.select.items():
            part, _, name = path.partition(".")
            kind = {"model": self.model, "method": self.method}.get(part)
            if not (kind and values and name in dict(kind)):
                raise ValueError(f"select: {path:.80} must be a model's or method's parameter")
        return self

    @model_validator(mode="after")
    def _check_smoke(self) -> Self:
        try:
            self.as_declared()
        except ValidationError:
            raise ValueError("smoke: leave it out, and launch with --smoke instead") from None
        return self

    def as_declared(self) -> Self:
        """Returns the spec with the model and the method that a smoke run stands in for."""
        kinds = {
            part: kind.model_validate(kind.model_dump() | self.smoke[part])
            for part, kind in (("model", self.model), ("method", self.method))
            if self.smoke and part in self.smoke
        }
        return self.model_copy(update=kinds) if kinds else self

    def __hash__(self) -> int:
        return hash((self.world, self.model, self.method, self.diagnostics, self.seed))

    def scorer_versions(self) -> dict[str, str]:
        return {
            diagnostic.kind: scorer_version(self.world, diagnostic)
            for diagnostic in self.diagnostics
        }

    def keyed_values(self) -> dict[str, Any]:
        """Returns the values that identify the configuration, without the seed or a parent's id."""
        return {
            "world": [self.world.keyed_values(), world_key(self.world)]
            if is_plugin(self.world.kind)
            else self.world.keyed_values(),
            "model": {
                name: value for name, value in self.model.keyed_values().items() if name != "id"
            },
            "method": self.method.keyed_values(),
            "diagnostics": [diagnostic.keyed_values() for diagnostic in self.diagnostics],
        } | self.model_dump(mode="json", include={"select", "smoke"})

    def brief(self) -> dict[str, Any]:
        """Returns the shortest spec that gives this run."""
        model, method = self.model, self.method
        of_method = defaults.brief(method, defaults.of_method(model, method))
        if model.parent_id() and defaults.may_train_all_weights(method):
            of_method |= defaults.written(method)  # its defaults depend on the earlier run's model
        return {
            "world": self.world.brief(),
            "model": defaults.brief(model, defaults.of_model(self.world, model, method)),
            "method": of_method,
            "diagnostics": [diagnostic.brief() for diagnostic in self.diagnostics],
            "seed": self.seed,
            **self.model_dump(mode="json", include={"select", "smoke"}),
        }


class StudyRun(RunSpec):
    label: Name | None = None
    """Lets a later run of the study build on this one, as `{kind: run, id: LABEL}`."""


class Grid(Parameters):
    """Every combination of the models, methods, swept values and seeds."""

    world: WorldSpec
    models: tuple[ModelSpec, ...] = Field(min_length=1, max_length=100)
    methods: tuple[MethodSpec, ...] = Field((ZeroShot(),), min_length=1, max_length=100)
    diagnostics: Diagnostics = Field(default_factory=_choose_diagnostics)
    seeds: Several[Seed] = Field((0,), min_length=1, max_length=1000)
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field({}, max_length=20)
    """The values to try for each parameter, by a path such as `method.samples`."""
    select: Several[str] = Field((), max_length=20)
    """Swept paths whose best value is chosen for each cell, by the first diagnostic on `dev`."""

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        if self.sweep or self.select:
            if (size := self.size()) > MAX_STUDY_RUNS:
                raise ValueError(f"sweep: a study holds 1 to {MAX_STUDY_RUNS:,} runs, not {size:,}")
            self.swept().check_selected(self.select)
            self._variants()
        return self

    def _has_dependent_defaults(self) -> bool:
        return any(starmap(defaults.may_apply, product(self.models, self.methods)))

    def _written(self, kind: Kind) -> dict[str, Any]:
        """Returns the values that must stay written, as leaving them out could mean others."""
        return defaults.written(kind) if self._has_dependent_defaults() else {}

    @field_serializer("models", "methods", mode="wrap")
    def _keep_left_out(self, kinds: Sequence[Kind], dump: SerializerFunctionWrapHandler) -> Any:
        """Leaves out again the parameters whose defaults differ from run to run."""
        dumped = dump(kinds)
        if not self._has_dependent_defaults():
            return dumped
        for kind, values in zip(kinds, dumped, strict=True):
            for name in defaults.dependent_parameters(type(kind)) - kind.model_fields_set:
                values.pop(name, None)
        return dumped

    def swept(self) -> Sweep:
        kinds = {"model": self.models, "method": self.methods, "diagnostic": self.diagnostics}
        return Sweep(self.sweep, {"world": (self.world,), **kinds})

    def _variants(self) -> list[Any]:
        sweep = self.swept()
        kinds = (sweep.variants(part, self.select) for part in ("world", "model", "method"))
        return [*kinds, sweep.diagnostic_sets()]

    def size(self) -> int:
        return self.swept().size() * len(self.seeds)

    def brief(self) -> dict[str, Any]:
        lists = ("models", "methods", "diagnostics")
        kinds = {
            name: [kind.brief() | self._written(kind) for kind in getattr(self, name)]
            for name in lists
        }
        swept = {"sweep": self.swept().brief(), "select": list(self.select)}
        sweep = {name: values for name, values in swept.items() if values}
        return {"world": self.world.brief()} | kinds | {"seeds": list(self.seeds)} | sweep

    def runs(self) -> list[StudyRun]:
        """Returns the runs ordered by seed, and within a seed with methods that train last."""
        worlds, models, methods, diagnostic_sets = self._variants()
        by_cost = sorted(methods, key=lambda variant: variant.kind.trains)
        runs = []
        for seed, (world, _), method, model, (first, *others) in product(
            dict.fromkeys(self.seeds), worlds, by_cost, models, diagnostic_sets
        ):
            if self.select and isinstance(first, MeasurableOnDev):
                first = first.leaving_dev_items(world)
            kinds = {"world": world, "model": model.kind, "method": method.kind}
            select = model.candidates | method.candidates
            runs.append(StudyRun(**kinds, diagnostics=(first, *others), seed=seed, select=select))
        return list(dict.fromkeys(runs))


class StudySpec(Presentation):
    """A named set of runs: those of a grid, of several grids, of a list, or of all three."""

    name: Name
    description: str = Field("", max_length=2000)
    grid: Grid | None = None
    grids: tuple[Grid, ...] = Field((), max_length=100)
    runs: tuple[StudyRun, ...] = Field((), max_length=MAX_STUDY_RUNS)
    needs: Needs = Needs()

    _limits = model_validator(mode="before")(_within_limits)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= (size := self.size()) <= MAX_STUDY_RUNS:
            raise ValueError(f"a study holds 1 to {MAX_STUDY_RUNS:,} runs, not {size:,}")
        labels = [run.label for run in self.runs if run.label]
        if len(set(labels)) < len(labels):
            raise ValueError("runs: a label is used twice")
        return self

    def size(self) -> int:
        return len(self.runs) + sum(grid.size() for grid in self.all_grids())

    def with_runs(self, runs: Sequence[StudyRun]) -> Self:
        """Returns the study with these checked runs in place of its grids and runs."""
        return self.model_copy(update={"grid": None, "grids": (), "runs": tuple(runs)})

    def all_grids(self) -> list[Grid]:
        return [grid for grid in (self.grid, *self.grids) if grid]

    def all_runs(self) -> list[StudyRun]:
        return [*(run for grid in self.all_grids() for run in grid.runs()), *self.runs]
