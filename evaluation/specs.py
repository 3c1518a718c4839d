"""Run specs and study specs: what users write, and whether it can work."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from evaluation.diagnostics.accuracy import Accuracy
from evaluation.kinds import Method, ModelKind
from evaluation.methods.zero_shot import ZeroShot
from evaluation.registry import AnyDiagnostic, AnyMethod, AnyModel, AnyWorld
from simulators.kinds import Kind, Parameters, Several, UserError, digest
from simulators.spelling import as_key

MAX_STUDY_RUNS = 2000
MAX_CHAIN = 20


def _named_kind(value: Any) -> Any:
    """A kind may be written as its name alone, and in any letter case."""
    if isinstance(value, str):
        value = {"kind": value}
    if isinstance(value, dict) and isinstance(value.get("kind"), str):
        return value | {"kind": as_key(value["kind"])}
    return value


_BY_KIND, _BY_NAME = Field(discriminator="kind"), BeforeValidator(_named_kind)
WorldSpec = Annotated[AnyWorld, _BY_KIND, _BY_NAME]
ModelSpec = Annotated[AnyModel, _BY_KIND, _BY_NAME]
MethodSpec = Annotated[AnyMethod, _BY_KIND, _BY_NAME]
Diagnostics = Annotated[
    tuple[Annotated[AnyDiagnostic, _BY_KIND, _BY_NAME], ...],
    Field(min_length=1, max_length=20),
    BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value),
]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(min_length=1, max_length=80, pattern=r"^[^\x00-\x1f]+$")]


class RunSpec(Parameters):
    """One world, model and method, some diagnostics and a seed."""

    world: WorldSpec
    model: ModelSpec
    method: MethodSpec = ZeroShot()
    diagnostics: Diagnostics = (Accuracy(),)
    seed: Seed = 0

    @model_validator(mode="after")
    def _each_diagnostic_once(self) -> Self:
        kinds = [diagnostic.kind for diagnostic in self.diagnostics]
        if len(set(kinds)) < len(kinds):
            raise ValueError("diagnostics: name each kind once")
        return self

    def brief(self) -> dict[str, Any]:
        """The shortest spec that gives this run."""
        kinds = {name: getattr(self, name).brief() for name in ("world", "model", "method")}
        return kinds | {
            "diagnostics": [each.brief() for each in self.diagnostics],
            "seed": self.seed,
        }


class StudyRun(RunSpec):
    label: Name | None = None
    """Lets a later run of the study build on this one, as `{kind: run, id: LABEL}`."""


class Grid(Parameters):
    """Every combination of the models, methods and seeds."""

    world: WorldSpec
    models: tuple[ModelSpec, ...] = Field(min_length=1, max_length=100)
    methods: tuple[MethodSpec, ...] = Field((ZeroShot(),), min_length=1, max_length=100)
    diagnostics: Diagnostics = (Accuracy(),)
    seeds: Several[Seed] = Field((0,), min_length=1, max_length=1000)

    def size(self) -> int:
        return len(self.models) * len(self.methods) * len(self.seeds)

    def brief(self) -> dict[str, Any]:
        lists = ("models", "methods", "diagnostics")
        kinds = {name: [each.brief() for each in getattr(self, name)] for name in lists}
        return {"world": self.world.brief()} | kinds | {"seeds": list(self.seeds)}

    def runs(self) -> list[StudyRun]:
        """One seed's table fills before the next begins, with its quick columns first."""
        methods = sorted(dict.fromkeys(self.methods), key=lambda method: method.trains)
        return [
            StudyRun(
                world=self.world,
                model=model,
                method=method,
                diagnostics=self.diagnostics,
                seed=seed,
            )
            for seed, method, model in product(
                dict.fromkeys(self.seeds), methods, dict.fromkeys(self.models)
            )
        ]


class StudySpec(Parameters):
    """A named set of runs: a grid, a list, or both."""

    name: Name
    description: str = Field("", max_length=2000)
    grid: Grid | None = None
    runs: tuple[StudyRun, ...] = Field((), max_length=MAX_STUDY_RUNS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = len(self.runs) + (self.grid.size() if self.grid else 0)
        if not 1 <= size <= MAX_STUDY_RUNS:
            raise ValueError(f"a study holds 1 to {MAX_STUDY_RUNS:,} runs, not {size:,}")
        labels = [run.label for run in self.runs if run.label]
        if len(set(labels)) < len(labels):
            raise ValueError("runs: a label is used twice")
        return self

    def all_runs(self) -> list[StudyRun]:
        return [*(self.grid.runs() if self.grid else ()), *self.runs]


@dataclass(frozen=True)
class Lineage:
    """A run's spec after those of the runs that it builds on, the oldest first."""

    specs: Sequence[RunSpec]

    @property
    def root(self) -> ModelKind:
        return self.specs[0].model

    @property
    def methods(self) -> list[Method]:
        return [spec.method for spec in self.specs]

    def column(self) -> str:
        """The chain of methods. Evaluating a model again adds nothing to it."""
        changes = [method for method in self.methods if not isinstance(method, ZeroShot)]
        return " → ".join(method.label() for method in changes or self.methods[:1])

    def caveat(self) -> str:
        """What to say beside the column. The last method that changes anything decides."""
        changes = [method for method in self.methods if not isinstance(method, ZeroShot)]
        return changes[-1].caveat if changes else ""

    def seeds(self) -> str:
        return " → ".join(str(spec.seed) for spec in self.specs)

    def recipe(self) -> str:
        """Equal for runs that differ only in their seeds, whose results can be pooled."""
        return digest(
            [
                spec.model_dump(mode="json", exclude={"seed": True, "label": True, "model": {"id"}})
                for spec in self.specs
            ]
        )

    def check(self) -> None:
        """Raises UserError, naming the field, unless the last spec can work."""
        if len(self.specs) > MAX_CHAIN:
            raise UserError(f"model.id: at most {MAX_CHAIN} runs can build on each other")
        spec = self.specs[-1]
        offered = spec.world.offers | self.root.offers

        @contextmanager
        def checking(path: str, kind: Kind) -> Iterator[None]:
            if missing := sorted(kind.needs - offered):
                raise UserError(
                    f"{path}: {kind.title} needs {' and '.join(missing)}, "
                    f"so it cannot run with {self.root.label()} on {spec.world.title}"
                )
            try:
                yield
            except UserError as error:
                raise UserError(f"{path}.{error}") from None

        with checking("model", self.root):
            self.root.check(spec.world)
        with checking("method", spec.method):
            spec.method.check(spec.world, self.methods[:-1])
        for index, diagnostic in enumerate(spec.diagnostics):
            with checking(f"diagnostics.{index}", diagnostic):
                diagnostic.check(spec.world)
