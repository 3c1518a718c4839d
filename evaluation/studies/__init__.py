"""The studies that come with the lab, each of which is a YAML file in this folder."""

from functools import cache
from pathlib import Path

from evaluation.specs import BY_KEY, StudySpec
from evaluation.studies.yaml_text import read_yaml

_NAMES = (
    "size-and-method", "starter", "report-card",
    "phillm-quick", "phillm", "phillm-qwen", "phillm-paper",
    "rules-or-patterns-quick", "rules-or-patterns",
    "implicit-maps-quick", "implicit-maps", "implicit-maps-paper",
    "inductive-bias-quick", "inductive-bias", "inductive-bias-paper",
    "leverworlds-classical", "leverworlds", "leverworlds-opt", "leverworlds-paper",
    "belief-states", "interventions", "othello-board",
)  # fmt: skip


@cache
def bundled() -> dict[str, StudySpec]:
    """Returns the bundled studies by name, in the order in which the lab lists them."""
    folder = Path(__file__).parent
    return {
        name: StudySpec.model_validate(
            read_yaml((folder / f"{name}.yaml").read_bytes()), context=BY_KEY
        )
        for name in _NAMES
    }
