"""Every kind that a run spec can name. To add one, add its class to a union here."""

from typing import Any, get_args

from evaluation.diagnostics.automata.extraction import Extraction
from evaluation.diagnostics.automata.myhill_nerode import MyhillNerode
from evaluation.diagnostics.lever.structure import Structure
from evaluation.diagnostics.lever.tv_distance import TvDistance
from evaluation.diagnostics.maps.routes import Routes
from evaluation.diagnostics.maps.street_map import StreetMap
from evaluation.diagnostics.physics.force_law import ForceLaw
from evaluation.diagnostics.physics.next_position import NextPosition
from evaluation.diagnostics.probes.probe import Probe
from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.diagnostics.sequences.detours import Detours
from evaluation.diagnostics.sequences.length import Length
from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.diagnostics.sequences.same_state import SameState
from evaluation.diagnostics.transfer.inductive_bias import InductiveBias
from evaluation.diagnostics.transfer.transfer import Transfer
from evaluation.methods.few_shot import FewShot
from evaluation.methods.fit import Fit
from evaluation.methods.kernel_edit import KernelEdit
from evaluation.methods.linear_head import LinearHead
from evaluation.methods.lora import Lora
from evaluation.methods.pipeline import Pipeline
from evaluation.methods.pretrain import Pretrain
from evaluation.methods.probe_guided import ProbeGuided
from evaluation.methods.scratchpad import Scratchpad
from evaluation.methods.selective import Selective
from evaluation.methods.stepwise import Stepwise
from evaluation.methods.zero_shot import ZeroShot
from evaluation.models.classical import Classical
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
from simulators.lever.world import Lever
from simulators.orbits.world import Orbits
from simulators.othello.world import Othello
from simulators.point_mass.world import PointMass
from simulators.seating import Seating
from simulators.taxi.world import Taxi
from simulators.weights.world import Weights

AnyWorld = PointMass | Weights | Automaton | Lattice | Taxi | Othello | Seating | Orbits | Lever
AnyModel = (
    HuggingFace | Endpoint | Scratch | EarlierRun | Oracle | Baseline | Classical | LawModule
    | Outputs
)  # fmt: skip
AnyMethod = (
    ZeroShot | FewShot | Lora | Scratchpad | Stepwise | ProbeGuided | Selective | LinearHead
    | KernelEdit | Pretrain | Fit | Pipeline
)  # fmt: skip
AnyDiagnostic = (
    Accuracy | NextToken | Length | SameState | Probe | MyhillNerode | Extraction | Routes | Detours
    | StreetMap | NextPosition | InductiveBias | Transfer | ForceLaw | TvDistance | Structure
)  # fmt: skip


def _by_key(union: Any) -> dict[str, Any]:
    return {kind.key(): kind for kind in get_args(union)}


KINDS = {
    "worlds": _by_key(AnyWorld),
    "models": _by_key(AnyModel),
    "methods": _by_key(AnyMethod),
    "diagnostics": _by_key(AnyDiagnostic),
}

MEASURES: dict[str, MetricInfo] = {
    name: measure
    for group in ("diagnostics", "methods")
    for kind in KINDS[group].values()
    for name, measure in kind.measures.items()
}
