"""Reads the spec of a stored run, whose kinds may no longer be installed.

Pages and exports call `stored_spec`, which puts a stand-in in the place of an absent kind. Whatever
would execute a kind calls `runnable_spec`, which says what is missing. A run's provenance records
what its stand-ins need: the titles, labels and metrics of its plugins' kinds.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, ClassVar, NoReturn, Protocol

from pydantic import BaseModel, Field, ValidationError

from evaluation.checks import CardTest
from evaluation.diagnostics import custom
from evaluation.kinds import Diagnostic, ItemFacts, Method, ModelKind, Trial
from evaluation.lineage import Lineage
from evaluation.models.wrapped import CANNOT_RUN_AGAIN, Wrapped
from evaluation.registry import BASES, KINDS, STAND_INS, source_file
from evaluation.results import MetricInfo
from evaluation.specs import RunSpec
from simulators.kinds import Kind, UserError, is_plugin, title_from
from simulators.worlds import Json, World

PLUGINS = "plugins"
"""The provenance entry that lists the plugin kinds that a worker needs, separated by spaces."""
_SOURCES, _DESCRIPTIONS = "plugin_sources", "kinds"
_FIELDS = {"worlds": "world", "models": "model", "methods": "method"}


class StoredRun(Protocol):
    """The columns of a run's row from which its spec is read."""

    @property
    def spec(self) -> Mapping[str, Json]: ...
    @property
    def provenance(self) -> Mapping[str, Json]: ...
    @property
    def world_key(self) -> str: ...


class _Description(BaseModel):
    """What pages show about a kind. It is validated, since it may come from an imported bundle."""

    title: str = ""
    label: str = ""
    caveat: str = ""
    splits: dict[str, str] = {}
    baselines: tuple[str, ...] = ()
    informed_baselines: tuple[str, ...] = ()
    card_tests: tuple[CardTest, ...] = ()
    references: tuple[str, ...] = ()
    metrics: dict[str, MetricInfo] = {}
    trains: bool = False
    paired: bool = True
    scorer: dict[str, Json] | None = None
    unit_sort: str = ""
    """For a `worldlab.Diagnostic`, the title under which a comparison pairs its units."""


class StandIn(Kind):
    """Holds the stored parameters of a kind that this lab lacks. It can be shown but not run."""

    kind: str = Field(pattern=r"^\w{1,100}(/\w{1,100})?$")
    description: ClassVar[_Description]

    def __hash__(self) -> int:
        return hash(self.kind)

    def label(self) -> str:
        return self.description.label or self.title

    def brief(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def keyed_values(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(f"kind: {self.kind} is not installed in this lab")

    check = units = measure = summarise = refuse  # type: ignore[pydantic-field]


class _WorldStandIn(StandIn, World):
    stored_key: ClassVar[str]

    def test_splits(self) -> tuple[str, ...]:
        return tuple(self.description.splits) or ("id",)

    def split_title(self, split: str) -> str:
        return self.description.splits.get(split, split)

    def fingerprint(self) -> str:
        return self.stored_key


class _DiagnosticStandIn(StandIn, Diagnostic):
    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        """A `worldlab.Diagnostic` names only those of its metrics that have a direction."""
        is_custom = bool(cls.description.unit_sort)
        return [name for name, info in cls.measures.items() if info.best or not is_custom]

    def scorer(self) -> dict[str, Json]:
        return self.description.scorer or super().scorer()

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        if self.description.unit_sort:
            return Trial(self.description.unit_sort, item.id)
        # Its items may have depended on the seed, so only those of one seed are paired.
        return Trial(item.split, [item.id, item.given, seed])


@lru_cache(maxsize=1024)
def _stand_in_class(group: str, key: str, description: str, world_key: str) -> Any:
    try:
        recorded = _Description.model_validate_json(description)
    except ValidationError:
        recorded = _Description()
    members: dict[str, Any] = {
        "description": recorded,
        "title": recorded.title or title_from(key),
        "caveat": recorded.caveat,
    }
    by_group: dict[str, dict[str, Any]] = {
        "worlds": {"stored_key": world_key, "baselines": recorded.baselines}
        | {"informed_baselines": recorded.informed_baselines},
        "models": {},
        "methods": {"measures": recorded.metrics, "trains": recorded.trains},
        "diagnostics": {"measures": recorded.metrics, "references": recorded.references}
        | {"paired": recorded.paired, "card_tests": recorded.card_tests},
    }
    members |= by_group[group]
    members["key"] = classmethod(lambda _: key)
    special = {"worlds": (_WorldStandIn,), "diagnostics": (_DiagnosticStandIn,)}
    bases = special.get(group, (StandIn, BASES[group]))
    return type("StandIn", bases, members | {"__module__": __name__}, extra="allow")


def _stand_in(group: str, key: str, provenance: Mapping[str, Json], world_key: str = "") -> Any:
    """Returns the class that stands in for a kind, and registers how its metrics are shown."""
    descriptions = provenance.get(_DESCRIPTIONS)
    description = descriptions.get(f"{group} {key}") if isinstance(descriptions, dict) else None
    stand_in = _stand_in_class(group, key, json.dumps(description), world_key * (group == "worlds"))
    if description and group == "diagnostics":
        STAND_INS[key] = stand_in
    return stand_in


def recall_metrics(diagnostics: Sequence[str], provenance: Mapping[str, Json]) -> None:
    """Registers the titles and formats of a run's metrics whose diagnostic is not installed."""
    for key in diagnostics:
        if key not in KINDS["diagnostics"]:
            _stand_in("diagnostics", key, provenance)


@lru_cache(maxsize=1024)
def _validated(kind: Any, values: str) -> Any:
    try:
        return kind.model_validate(json.loads(values))
    except ValidationError:
        return None


def _stored_class(group: str, key: str) -> Any:
    """Returns the class that a stored spec names, or None if it is not installed.

    A wrapped module is not registered, since nothing may launch it, but its runs are stored.
    """
    return Wrapped if (group, key) == ("models", Wrapped.key()) else KINDS[group].get(key)


def installed(group: str, values: Mapping[str, Json]) -> Any:
    """Returns the kind that a stored spec names, or None if this lab cannot make it."""
    kind = _stored_class(group, values["kind"])
    return kind and _validated(kind, json.dumps(values))


def stored_kind(
    group: str, values: Mapping[str, Json], provenance: Mapping[str, Json], world_key: str = ""
) -> Any:
    """Returns one kind of a stored run, or its stand-in."""
    kind = installed(group, values)
    return kind or _stand_in(group, values["kind"], provenance, world_key).model_validate(values)


def _assembled(spec: Mapping[str, Json], make: Callable[[str, Json], Any]) -> RunSpec:
    kinds = {field: make(group, spec[field]) for group, field in _FIELDS.items()}
    diagnostics = [make("diagnostics", values) for values in spec["diagnostics"]]
    return RunSpec.model_validate({**spec, **kinds, "diagnostics": diagnostics})


def stored_spec(run: StoredRun) -> RunSpec:
    """Returns a run's spec to be shown, with a stand-in for each kind that this lab lacks."""
    return _assembled(
        run.spec, partial(stored_kind, provenance=run.provenance, world_key=run.world_key)
    )


def imported_spec(run: StoredRun) -> RunSpec:
    """Returns the spec of a bundle's run without calling any plugin's code, even if installed.

    Raises ValidationError if the parameters of a built-in kind are wrong.
    """

    def make(group: str, values: Mapping[str, Json]) -> Any:
        key = values["kind"]
        built_in = None if is_plugin(key) else _stored_class(group, key)
        kind = built_in or _stand_in(group, key, run.provenance, run.world_key)
        # A study's runs share most of their kinds. Only a wrong one is validated again, to raise.
        return _validated(kind, json.dumps(values)) or kind.model_validate(values)

    return _assembled(run.spec, make)


def stored_lineage(ancestry: Sequence[StoredRun]) -> Lineage:
    return Lineage([stored_spec(run) for run in ancestry])


def runnable_spec(spec: Mapping[str, Json]) -> RunSpec:
    """Returns a stored spec to be executed. Raises UserError if this lab cannot make a kind."""
    return _assembled(spec, runnable_kind)


def runnable_kind(group: str, values: Mapping[str, Json]) -> Any:
    if isinstance(kind := installed(group, values), Wrapped):
        raise UserError(CANNOT_RUN_AGAIN)
    if kind:
        return kind
    key, noun = values["kind"], group.removesuffix("s")
    if key in KINDS[group]:
        raise UserError(f"The {noun} {key} no longer accepts the parameters of this run.")
    remedy = "Add its plugin to WORLDLAB_PLUGINS, or install it" if is_plugin(key) else "Upgrade"
    raise UserError(f"This run needs the {noun} {key}, which this lab lacks. {remedy}.")


def why_read_only(ancestry: Sequence[StoredRun]) -> str | None:
    """Returns why this lab cannot execute the last of these runs, or None if it can."""
    try:
        for run in ancestry:
            runnable_spec(run.spec)
    except UserError as error:
        return str(error)
    return None


def _kinds(spec: RunSpec) -> Iterator[tuple[str, Any]]:
    yield from ((group, getattr(spec, field)) for group, field in _FIELDS.items())
    yield from (("diagnostics", diagnostic) for diagnostic in spec.diagnostics)


def plugin_provenance(specs: Sequence[RunSpec]) -> dict[str, Json]:
    """Returns the provenance entries for the plugins that a run and its ancestors use, if any."""
    used = [(group, kind) for spec in specs for group, kind in _kinds(spec) if is_plugin(kind.kind)]
    if not used:
        return {}
    return {
        PLUGINS: " ".join(sorted({kind.kind for _, kind in used})),
        _SOURCES: {
            kind.kind: hashed for _, kind in used if (hashed := _source_hash(kind.__class__))
        },
        _DESCRIPTIONS: {f"{group} {kind.kind}": _describe(kind) for group, kind in used},
    }


@lru_cache(maxsize=256)
def _source_hash(kind: type[Kind]) -> str | None:
    file = None if issubclass(kind, StandIn) else source_file(kind)
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file and file.is_file() else None


def _describe(kind: World | ModelKind | Method | Diagnostic) -> Json:
    facts: dict[str, Any] = {"title": kind.title, "caveat": kind.caveat}
    if isinstance(kind, Diagnostic):
        facts |= {"metrics": kind.measures, "references": kind.references, "paired": kind.paired}
        facts["card_tests"] = kind.card_tests
    else:
        facts["label"] = kind.label()
    if isinstance(kind, custom.Diagnostic):
        facts |= {
            "scorer": kind.scorer(),
            "unit_sort": kind.trial(ItemFacts("", "", "", None), 0).sort,
        }
    if isinstance(kind, Method):
        facts |= {"metrics": kind.measures, "trains": kind.trains}
    if isinstance(kind, World):
        splits = {split: kind.split_title(split) for split in kind.test_splits()}
        facts |= {"splits": splits, "baselines": tuple(kind.baselines)}
        facts["informed_baselines"] = kind.informed_baselines
    return _Description(**facts).model_dump(mode="json", exclude_defaults=True)
