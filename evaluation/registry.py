"""Every kind that a run spec can name. Built-in kinds and plugins enter through `register`."""

import inspect
import re
import sys
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic.alias_generators import to_snake

from evaluation.diagnostics.automata.extraction import Extraction
from evaluation.diagnostics.automata.myhill_nerode import MyhillNerode
from evaluation.diagnostics.beliefs.belief import Belief
from evaluation.diagnostics.detours import Detours
from evaluation.diagnostics.interventions.intervention import Intervention
from evaluation.diagnostics.lever.structure import Structure
from evaluation.diagnostics.lever.tv_distance import TvDistance
from evaluation.diagnostics.maps.routes import Routes
from evaluation.diagnostics.maps.street_map import StreetMap
from evaluation.diagnostics.physics.force_law import ForceLaw
from evaluation.diagnostics.physics.next_position import NextPosition
from evaluation.diagnostics.probes.probe import Probe
from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.diagnostics.questions.arithmetic import Arithmetic
from evaluation.diagnostics.questions.sampling import SampledAccuracy
from evaluation.diagnostics.sequences.length import Length
from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.diagnostics.sequences.same_state import SameState
from evaluation.diagnostics.transfer.inductive_bias import InductiveBias
from evaluation.diagnostics.transfer.transfer import Transfer
from evaluation.kinds import Diagnostic, Method, ModelKind
from evaluation.lever.classical import Classical
from evaluation.lever.fit import Fit
from evaluation.lever.pipeline import Pipeline
from evaluation.methods.few_shot import FewShot
from evaluation.methods.finetune import Finetune
from evaluation.methods.kernel_edit import KernelEdit
from evaluation.methods.linear_head import LinearHead
from evaluation.methods.lora import Lora
from evaluation.methods.pretrain import Pretrain
from evaluation.methods.probe_guided import ProbeGuided
from evaluation.methods.scratchpad import Scratchpad
from evaluation.methods.selective import Selective
from evaluation.methods.stepwise import Stepwise
from evaluation.methods.zero_shot import ZeroShot
from evaluation.models.controls import Baseline, Oracle
from evaluation.models.earlier_run import EarlierRun
from evaluation.models.endpoint import Endpoint
from evaluation.models.hf import HuggingFace
from evaluation.models.law_module import LawModule
from evaluation.models.outputs import Outputs
from evaluation.models.scratch import Scratch
from evaluation.results import MetricInfo
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.hidden_markov.world import HiddenMarkov
from simulators.kinds import Kind, bare_name, is_plugin, title_from
from simulators.lever.world import Lever
from simulators.orbits.world import Orbits
from simulators.othello.world import Othello
from simulators.point_mass.world import PointMass
from simulators.seating import Seating
from simulators.taxi.world import Taxi
from simulators.weights.world import Weights
from simulators.worlds import World

K = TypeVar("K", bound=type[Kind])

BASES: dict[str, type[Kind]] = {
    "worlds": World,
    "models": ModelKind,
    "methods": Method,
    "diagnostics": Diagnostic,
}
KINDS: dict[str, dict[str, Any]] = {group: {} for group in BASES}
"""The registered classes, by group and then by key. It grows as plugins are loaded."""
MEASURES: dict[str, MetricInfo] = {}
"""The metrics of the built-in kinds, by name. A name means the same in all of these kinds."""
STAND_INS: dict[str, Any] = {}
"""Stand-ins for the diagnostics that stored runs name but this lab lacks, by key."""

BUILT_IN = "worldlab/"
"""A prefix that selects the built-in kind even if a plugin's kind has the same name."""
_BUILT_IN_MODULES = tuple(base.__module__.removesuffix("kinds") for base in (Kind, Method))


def register(kind: K) -> K:
    """Adds a world, model kind, method or diagnostic to the lab. Use it as a class decorator.

    A plugin's kind is stored as `package/name`. Registering it again from the same module replaces
    the earlier class, so a notebook cell can be run twice.
    """
    groups = [g for g, base in BASES.items() if isinstance(kind, type) and issubclass(kind, base)]
    if not groups:
        raise TypeError(
            f"register takes a subclass of a world, a model, a method or a diagnostic, not {kind!r}"
        )
    if missing := sorted(kind.__abstractmethods__):
        raise TypeError(f"{kind.__name__} must define {', '.join(missing)}")
    if kind.__module__.startswith(_BUILT_IN_MODULES):
        _add_measures(kind)
    else:
        _name_after_package(kind)
    members = KINDS[groups[0]]
    earlier = members.get(kind.key(), kind)
    if (source_file(earlier) or earlier.__module__) != (source_file(kind) or kind.__module__):
        raise ValueError(f"{earlier.__module__} has already registered {kind.key()}")
    members[kind.key()] = kind
    return kind


def _add_measures(kind: type[Kind]) -> None:
    measures = list(kind.measures.items()) if issubclass(kind, Diagnostic | Method) else []
    if issubclass(kind, Diagnostic):  # built-in worlds are registered before diagnostics
        for world in KINDS["worlds"].values():
            measures += kind.measures_declared_by(world).items()
    for name, info in measures:
        if MEASURES.setdefault(name, info) != info:
            raise ValueError(f"{kind.__name__} gives the metric {name} a second meaning")


def _name_after_package(kind: type[Kind]) -> None:
    """Makes `package/name` the value of the class's `kind`, which is what specs store."""
    is_named = "kind" in inspect.get_annotations(kind) and isinstance(
        kind.model_fields["kind"].default, str
    )
    name = bare_name(kind.key()) if is_named else to_snake(kind.__name__)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(
            f"{kind.__name__}.kind may hold only lower-case letters, digits and _, not {name!r}"
        )
    package, file = kind.__module__.partition(".")[0], source_file(kind)
    if "." not in kind.__module__ and file and file.stem != "__init__":
        package = file.stem  # so that it has one name whether it is run or imported
    package = re.sub(r"[^a-z0-9_]", "_", "notebook" if package == "__main__" else package.lower())
    key = f"{package}/{name}"
    if not is_named and "title" not in vars(kind):
        kind.title = title_from(name)
    field: Any = kind.model_fields["kind"]
    field.annotation, field.default = Literal[key], key
    kind.model_rebuild(force=True)
    # Kinds are the keys of caches, and a plugin's parameters may be lists.
    kind.__hash__ = lambda self: hash(self.model_dump_json())  # type: ignore[method-assign, attr-defined]


def source_file(kind: type[Kind]) -> Path | None:
    """Returns the file that defines the class. A notebook's class has none."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return Path(file).resolve() if file else None


def find(group: str, name: str) -> Any:
    """Returns the class that a user means by this name, or None.

    A bare name means a plugin's kind before a built-in one, so that a later release never changes
    what a user's spec means. Raises ValueError if several plugins have the name.
    """
    members = KINDS[group]
    plugins = [key for key in members if key != name == bare_name(key)]
    if len(plugins) > 1:
        raise ValueError(f"kind: {name} could mean {' or '.join(plugins)}; write one of these")
    return members.get(plugins[0] if plugins else name) or members.get(name.removeprefix(BUILT_IN))


def metric_info(name: str, diagnostic: str) -> MetricInfo:
    """Returns how a metric is shown. A plugin's diagnostic gives its names their own meanings."""
    if is_plugin(diagnostic):
        kinds = [KINDS["diagnostics"].get(diagnostic) or STAND_INS.get(diagnostic)]
    elif name in MEASURES:
        return MEASURES[name]
    else:
        kinds = list(KINDS["methods"].values())
    declared = (kind.measures[name] for kind in kinds if kind and name in kind.measures)
    return next(declared, None) or MetricInfo(name)


def plugin_kinds() -> list[type[Kind]]:
    return [kind for members in KINDS.values() for key, kind in members.items() if is_plugin(key)]


# The first release's guide has contributors add their world to this union, so it stays one.
AnyWorld = PointMass | Weights | Automaton | Lattice | Taxi | Othello | Seating | Orbits | Lever

for _kind in (
    *get_args(AnyWorld), HiddenMarkov,
    HuggingFace, Endpoint, Scratch, EarlierRun, Oracle, Baseline, Classical, LawModule, Outputs,
    ZeroShot, FewShot, Lora, Scratchpad, Stepwise, ProbeGuided, Selective, LinearHead, KernelEdit,
    Finetune, Pretrain, Fit, Pipeline,
    Accuracy, NextToken, Length, SameState, Probe, MyhillNerode, Extraction, Routes, Detours,
    StreetMap, NextPosition, InductiveBias, Transfer, ForceLaw, TvDistance, Structure,
    SampledAccuracy, Arithmetic,
    Belief, Intervention,
):  # fmt: skip
    register(_kind)
