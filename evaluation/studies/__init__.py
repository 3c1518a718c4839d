"""The studies that come with the lab, each of which is a YAML file in this folder."""

from functools import cache
from pathlib import Path

from evaluation.specs import BY_KEY, StudySpec
from evaluation.studies.groups import GROUPS
from evaluation.studies.yaml_text import read_yaml

_QUESTIONS = ("rule", "length", "state", "physics", "samples")


def _read(name: str) -> StudySpec:
    text = (Path(__file__).parent / f"{name}.yaml").read_bytes()
    return StudySpec.model_validate(read_yaml(text), context=BY_KEY)


@cache
def bundled() -> dict[str, StudySpec]:
    """Returns the bundled studies by name, in the order in which the lab lists them."""
    return {name: _read(name) for group in GROUPS for name in group.sizes}


@cache
def questions() -> dict[str, StudySpec]:
    """Returns the small studies from which the launch form can start. Each has one `grid`."""
    return {name: _read(f"questions/{name}") for name in _QUESTIONS}
