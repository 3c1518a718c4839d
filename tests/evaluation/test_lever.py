"""The lever's truth, learners and scores against sampling, a worked example and references."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from evaluation import features
from evaluation.lever import learners
from evaluation.lever.classical import Classical
from evaluation.lever.estimators import Estimator, read_probabilities
from simulators.lever.world import Lever
from tests.fixtures.models import Scripted, metric, run_in_memory

WORLD = Lever()
BOTH = ["tv_distance", "structure"]
A_AND_B = np.array([[2, 4, 1, 2, -1], [2, 3, 1, 2, -1]])


def examine(model, folder, /, world=WORLD, **more):
    return run_in_memory(
        {"world": world, "model": "oracle", "diagnostics": BOTH} | more, model, folder
    )


def test_the_worked_example():
    world, seen = Lever(mean=3), (A_AND_B[[0, 0, 0]], np.array([True, True, False]))
    true = world.true_probabilities(A_AND_B)
    assert true == pytest.approx([0.8413, 0.5], abs=1e-4)
    for learner, probabilities, tv in [
        (learners.naive_mle(*seen), [2 / 3, 0.5], 0.0873),
        (learners.structure_mle(world.layout, *seen), [2 / 3, 0.2846], 0.1950),
    ]:
        assert learner(A_AND_B) == pytest.approx(probabilities, abs=1e-4)
        assert abs(learner(A_AND_B) - true).mean() == pytest.approx(tv, abs=1e-4)
    categorical = Lever(latent="categorical", weights=(1, 2, 4, 2, 1))
    assert categorical.true_probabilities(A_AND_B) == pytest.approx([0.8, 0.5])
    assert categorical.true_probabilities(np.array([[1, 1, 1, 5, 1]])) == pytest.approx([1])


def test_the_presets_have_their_inputs_and_their_text():
    third = Lever(preset="World-3")
    assert (len(WORLD.test_inputs()), third.layout.combinations(third.layout.visible)) == (
        500,
        200_000,
    )
    assert (
        WORLD.prompts(A_AND_B)[0]
        == "mass1: 2, distance1: 4, side1: L, mass2: 2, side2: R, balance:"
    )
    [text] = third.prompts(np.array([[9, 6, 1, 1, 3, 1, -1]]))
    assert text.startswith(
        "density1: 0.9, volume1: 6, mass1: 5.4, distance1: 1, side1: L, density2: 0.3"
    )


@pytest.mark.parametrize("latent", ["normal", "categorical"])
@pytest.mark.parametrize(
    "values",
    [
        {},
        {"hidden": "mass1, side2"},
        {"density": "1", "hidden": "Mass1"},
        {"objects": 3, "density": "3", "hidden": "volume3, distance1, mass2, side1"},
    ],
    ids=str,
)
def test_true_chances_agree_with_sampling_and_hidden_values_stay_hidden(values, latent):
    world = Lever(latent=latent, **values)
    inputs, left = world.observe(150_000, np.random.default_rng(0))
    _, first, which = np.unique(inputs @ 32 ** np.arange(inputs.shape[1]), True, True)
    true, counts = world.true_probabilities(inputs[first]), np.bincount(which)
    spread = np.sqrt(counts * true * (1 - true))
    misses = (np.bincount(which, left) - counts * true) / np.maximum(spread, 1)
    assert abs(misses).max() < 5 and 0.8 < misses[spread > 2].std() < 1.2
    shown = set(world.rows(inputs[:1])[0])
    assert not shown & {*world.hidden, f"distance{world.objects}"}
    for n in world.layout.dense:
        assert len(shown & {f"density{n}", f"volume{n}", f"mass{n}"}) in (1, 3)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"density": 3}, "density"),
        ({"hidden": "volume1"}, "hidden"),
        ({"weights": [1] * 5}, "weights"),
    ],
)
def test_a_lever_that_cannot_be_is_refused(values, field):
    with pytest.raises(ValidationError, match=f"{field}: "):
        Lever(**values)


@pytest.mark.parametrize(
    ("learner", "reference"),
    [
        ({"name": "naive_mle"}, [(0.435, 0.002), (0.377, 0.006), (0.114, 0.005)]),
        ({"degree": 1}, [(0.316, 0.038), (0.212, 0.004), (0.194, 0.0004)]),
        ({"degree": 2}, [(0.283, 0.049), (0.105, 0.014), (0.041, 0.002)]),
        ({"degree": 3}, [(0.271, 0.059), (0.082, 0.016), (0.031, 0.002)]),
        ({"name": "structure_mle"}, [(0.057, 0.039), (0.021, 0.015), (0.005, 0.004)]),
    ],
    ids=str,
)
def test_the_reference_curves(learner, reference):
    model, inputs, seeds = Classical(**learner).build(WORLD, 0, None), WORLD.test_inputs(), 20
    for samples, (mean, deviation) in zip((10, 100, 1000), reference, strict=True):
        fits = (
            model.fitted(WORLD, *WORLD.samples(WORLD.training_split(s), samples))
            for s in range(seeds)
        )
        found = np.mean(
            [
                abs(fit.estimate(inputs).probabilities - WORLD.true_probabilities(inputs))
                for fit in fits
            ]
        )
        assert found == pytest.approx(
            mean, abs=3 * deviation * (1 / seeds + 1 / 50) ** 0.5 + 0.0005
        )


def test_structure_mle_finds_a_categorical_truth_with_more_hidden(tmp_path):
    world = Lever(latent="categorical", hidden="mass1")
    values = {"model": {"kind": "classical", "name": "structure_mle"}}
    found = examine(None, tmp_path, world, method={"kind": "fit", "samples": 20_000}, **values)
    assert metric(found, "tv").value < 0.005 and len(found.items) == 50


@pytest.mark.parametrize("kind", BOTH)
def test_a_right_and_a_wrong_case_are_stored_however_few_items_are_asked_for(kind, tmp_path):
    values = {"model": {"kind": "classical", "name": "naive_mle"}}
    values["method"] = {"kind": "fit", "samples": 1000}
    few, every = (
        examine(None, tmp_path, diagnostics=[{"kind": kind, "items": count}], **values).items
        for count in (1, 2500)
    )
    other = next(item for item in every if item.verdict != every[0].verdict)
    assert few == [every[0], replace(other, id=f"{other.id}-example")]


def test_only_the_strict_score_catches_a_model_that_always_says_right(tmp_path):
    found = examine(None, tmp_path)
    assert (metric(found, "tv").value, metric(found, "structure_strict").value) == (0, 1)
    assert metric(found, "structure").value > 0.97
    assert metric(found, "tv", control="uniform").value == pytest.approx(0.441, abs=5e-4)
    assert metric(found, "structure", control="always_right").value == 1
    assert metric(found, "structure_strict", control="always_right").value == 0
    blind = Estimator.of(lambda x: WORLD.true_probabilities(np.where(np.arange(5) == 1, 3, x)))
    assert 0.5 < metric(examine(blind, tmp_path), "structure_strict").value < 0.75
    assert metric(examine(None, tmp_path, Lever(hidden="side1, side2")), "structure").value is None


def test_in_context_rows_come_without_their_answers(tmp_path):
    true = dict(
        zip(
            WORLD.prompts(WORLD.test_inputs()),
            WORLD.true_probabilities(WORLD.test_inputs()),
            strict=True,
        )
    )

    def knows(prompt):
        seen, new = (part.splitlines() for part in prompt.text.split("New rows:\n"))
        assert sum(row.endswith(("balance: L", "balance: R")) for row in seen) == 7
        return f"Not [1, 2], but {[float(true[row + ', balance:']) for row in new[:-1]]}"

    values = {
        "method": {"kind": "few_shot", "shots": 7},
        "diagnostics": {"kind": "tv_distance", "n": 13},
    }
    found = examine(Scripted(knows), tmp_path, **values)
    assert (metric(found, "tv").value, metric(found, "tv_success").value) == (0, 1)
    found = examine(Scripted(lambda _: "[0.5, 0.5, 0.5]"), tmp_path, **values)
    assert metric(found, "no_answer").value == 10 / 13 < metric(found, "tv").value


def test_written_chances_are_read_or_left_out():
    assert read_probabilities('So: [25%, "0.5", 1e-2].', 3) == [0.25, 0.5, 0.01]
    assert np.isnan(
        [read_probabilities(text, 2) for text in ("[0.1]", "[0.1, 7]", "[true, 0]", "")]
    ).all()


def test_a_probe_is_tested_on_inputs_that_it_never_saw():
    train, dev, test = (
        {question.prompt for question in features.questions_with_quantities(Lever(), split, 200)[0]}
        for split in ("train", "dev", "id")
    )
    assert len(test) > 50 and not (train & dev or train & test or dev & test)


@pytest.mark.parametrize("text", ["[.5, .2]", "[0.5, 0.2,]", '{"p": ["50%", 2e-1]}'])
def test_chances_are_read_as_models_write_them(text):
    assert read_probabilities(f"Not [1]. {text}", 2) == [0.5, 0.2]
