"""Every kind that a run spec can name. To add one, add its class to a union here."""

from typing import Any, get_args

from evaluation.diagnostics.accuracy import Accuracy
from evaluation.methods.few_shot import FewShot
from evaluation.methods.lora import Lora
from evaluation.methods.zero_shot import ZeroShot
from evaluation.models.controls import Baseline, Oracle
from evaluation.models.earlier_run import EarlierRun
from evaluation.models.hf import HuggingFace
from simulators.point_mass.world import PointMass

AnyWorld = PointMass
AnyModel = HuggingFace | EarlierRun | Oracle | Baseline
AnyMethod = ZeroShot | FewShot | Lora
AnyDiagnostic = Accuracy


def _by_key(union: Any) -> dict[str, Any]:
    return {kind.key(): kind for kind in get_args(union) or (union,)}


KINDS = {
    "worlds": _by_key(AnyWorld),
    "models": _by_key(AnyModel),
    "methods": _by_key(AnyMethod),
    "diagnostics": _by_key(AnyDiagnostic),
}
