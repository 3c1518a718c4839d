from random import Random

import pytest
from pydantic import ValidationError

from evaluation.methods.lora import Lora
from simulators.reading import Asked, Unreadable, final_json, final_numbers


def last_number(text, unit):
    try:
        return final_numbers(text, Asked(si_unit=unit))[0]
    except Unreadable:
        return None


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("12,340.5 J", 12340.5),
        ("It ends at 6.5, roughly, I think", 6.5),
        ("−0.75", -0.75),
        ("2.5e−3", 0.0025),
        ("2.5 × 10^-3", 0.0025),
        ("2.5×10⁻³ J", 0.0025),
        ("o1 has 3 kg m^2/s^2", 3),
        ("6,5", None),
        ("12 340.5 J", None),
        ("- 4.5", None),
        ("10^3 J", None),
        ("1/2", None),
        ("1e999", None),
        ("none", None),
    ],
)
def test_last_number(text, number):
    assert last_number(text, "J") == number


def test_any_number_reads_back_from_any_notation():
    random = Random(0)
    for _ in range(500):
        value = random.uniform(-1, 1) * 10 ** random.randint(-3, 9)
        for text in (repr(value), f"{value:,.9f}", f"{value:.12e}".replace("e", " × 10^")):
            assert last_number(f"After 3 steps it is {text} m.", "m") == pytest.approx(
                value, rel=1e-9, abs=1e-9
            )


def test_the_last_json_is_found_whatever_surrounds_it():
    assert final_json('see [1], then {"a": [2]}.', ["b"]) == {"a": ["2"]}
    with pytest.raises(Unreadable):
        final_json("[" * 100_000 + "]" * 100_000, ["b"])


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("steps", " 1,200 ", 1200),
        ("steps", "1 200", 1200),
        ("steps", "1e3", 1000),
        ("learning_rate", "0,002", 0.002),
        ("learning_rate", "2E-3", 0.002),
        ("gradient_checkpointing", "Yes", True),
        ("targets", "q_proj; v_proj", ("q_proj", "v_proj")),
    ],
)
def test_parameters_are_read_as_people_type_them(name, typed, value):
    assert getattr(Lora.model_validate({name: typed}), name) == value


@pytest.mark.parametrize("values", [{"alpha": "1,500"}, {"steps": "1.000"}])
def test_an_ambiguous_number_is_refused_with_the_cause(values):
    with pytest.raises(ValidationError, match=r"could mean 1500 or 1\.500|without a point"):
        Lora.model_validate(values)
