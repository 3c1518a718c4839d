from pathlib import Path
from random import Random

import pytest
import yaml
from ruamel.yaml.error import YAMLError

from evaluation import studies
from evaluation.specs import StudySpec
from evaluation.studies.yaml_text import read_yaml, write_yaml

VALUES = {
    "1:5": "1:5", "010": 10, "008": 8, "0o10": 8, "1e-4": 0.0001, "no": "no", "on": "on",
    "2026-01-05": "2026-01-05", "true": True, "~": None, "=": "=", "1:30.5": "1:30.5",
}  # fmt: skip


@pytest.mark.parametrize("text", VALUES)
def test_values_are_read_as_yaml_1_2(text):
    value = read_yaml(f"key: {text}")["key"]
    assert (value, type(value)) == (VALUES[text], type(VALUES[text]))


def test_a_merge_key_gives_defaults_and_hides_no_repeated_key():
    assert read_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}
    with pytest.raises(YAMLError, match="y is given twice"):
        read_yaml("a: &a {x: 1}\nb: {<<: *a, y: 3, y: 4}")


def test_merge_keys_cannot_make_a_huge_spec():
    lines = ["a0: &a0 {x: 1}"]
    lines += [f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}" for n in range(1, 15)]
    with pytest.raises(ValueError, match="limit of 500,000"):
        read_yaml("\n".join(lines))


def test_bundled_studies_are_the_same_in_both_versions_of_yaml():
    for name, study in studies.bundled().items():
        text = (Path(studies.__file__).parent / f"{name}.yaml").read_text()
        assert study == StudySpec.model_validate(yaml.safe_load(text))


def test_written_values_are_read_back_unchanged():
    random = Random(0)
    texts = [
        "".join(random.choices("018e.:-_*[], #?é'", k=random.randint(1, 5))) for _ in range(400)
    ]
    spec = {"z": [*VALUES, *VALUES.values(), "<<", "a b " * 40], "a": {"texts": texts}}
    written = write_yaml(spec)
    assert read_yaml(written) == spec and written.startswith("z:")
