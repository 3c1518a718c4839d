import json
import re
from collections import Counter
from itertools import permutations
from random import Random

import pytest

from evaluation.diagnostics.automata import statements
from evaluation.protocols import Reply
from evaluation.statistics import wilson
from simulators.boundaries import true_boundary
from simulators.lever.world import Lever
from simulators.seating import Seating
from tests.fixtures.models import Scripted, metric, run_in_memory

WORLD = Seating()
SPEC = {"world": WORLD, "model": "oracle"}
SPEC["diagnostics"] = [{"kind": kind, "n": 40} for kind in ("accuracy", "myhill_nerode")]


def solver(prompt, remembers=99):
    """Reads the prompt's own text, and tries every seating on its last statements."""
    stated = re.findall(r"\d+\. (\w) is (?:in seat (\d)|(\d) away from (\w))", prompt.text)
    rows = [
        row
        for row in permutations("ABC")
        if all(
            row.index(one) + 1 == int(seat)
            if seat
            else abs(row.index(one) - row.index(other)) == int(gap)
            for one, seat, gap, other in stated[-remembers:]
        )
    ]
    if asked := re.search(r"which seat is (\w)", prompt.text):
        return f"Answer: 9? No.\n**Answer:** seat {rows[0].index(asked[1]) + 1}."
    return f"answer: {'Yes' if rows else 'NO'}"


def test_the_puzzle_has_its_published_states_and_boundary(shared_data):
    expected = json.loads((shared_data / "taxi" / "expected.json").read_text())["seating"]
    states, vocabulary = range(len(WORLD.language().moves)), WORLD.vocabulary()
    assert len(vocabulary) == expected["statements"]
    assert Counter(str(len(WORLD.arrangements(s))) for s in states) == expected["states_by_size"]
    example = expected["boundary_example"]
    ends = (WORLD.path((vocabulary.index(*example[p]),))[-1] for p in ("prefix1", "prefix2"))
    found = true_boundary(WORLD, *ends, 1, 100, Random(0))
    assert sorted(map(WORLD.spell, found)) == example["boundary"]


@pytest.mark.parametrize("model", [None, Scripted(solver)], ids=["oracle", "solver"])
def test_a_model_that_solves_the_puzzle_is_perfect(model, tmp_path):
    found = run_in_memory(SPEC, model, tmp_path)
    for name in ("accuracy", "compression_precision", "distinction_recall"):
        assert metric(found, name).value == 1
    assert metric(found, "unreadable_comparisons").value == 0
    assert "with an empty boundary" in metric(found, "distinction_recall").note
    assert metric(found, "distinction_recall", control="uniform").value == 0
    assert 0.1 < metric(found, control="uniform").value < 0.6


def test_a_model_that_forgets_early_statements_is_caught(tmp_path):
    found = run_in_memory(SPEC, Scripted(lambda prompt: solver(prompt, remembers=2)), tmp_path)
    assert metric(found, "compression_precision").high < 0.95
    assert metric(found, "distinction_recall").high < 0.95


def test_unreadable_replies_are_left_out_and_counted(tmp_path):
    def mumbles(prompt):
        if "seat 1\n\nYou" in prompt.text:
            return Reply("ANSWER: no", prompt.text, cut_off=True)
        return "ANSWER: yes or no" if "seat 2\n\nYou" in prompt.text else solver(prompt)

    found = run_in_memory(SPEC, Scripted(mumbles), tmp_path)
    assert metric(found, "compression_precision").value == 1
    assert 0.15 < metric(found, "unreadable_comparisons").value < 0.45
    silent = metric(
        run_in_memory(SPEC, Scripted(lambda _: "Hmm."), tmp_path), "compression_precision"
    )
    assert silent.value is None and "40 without a readable comparison" in silent.note


def test_no_test_puzzle_is_taught():
    taught, tested = (
        {frozenset(q.given["words"][0]) for q in WORLD.questions(*size)}
        for size in (("train", 1000), ("id", 100))
    )
    assert len(tested) > 40 and not taught & tested


def test_a_repeated_question_is_asked_once_under_its_first_id(tmp_path):
    first_ids = {}
    for question in WORLD.questions("id", 200):
        first_ids.setdefault(question.prompt, question.id)
    spec = SPEC | {"diagnostics": [{"kind": "accuracy", "n": 200}]}
    found = run_in_memory(spec, Scripted(solver), tmp_path)
    assert [item.id for item in found.items] == list(first_ids.values())
    counts = [metric(found).n, *(metric(found, control=name).n for name in ("oracle", "uniform"))]
    assert counts == [140] * 3
    assert metric(found).low == pytest.approx(wilson(1, 140)[0])


def test_a_world_whose_repeats_have_their_own_outcomes_keeps_them(tmp_path):
    assert len({question.prompt for question in Lever().questions("id", 200)}) < 200
    spec = {"world": "lever", "model": "oracle", "diagnostics": [{"kind": "accuracy", "n": 200}]}
    assert metric(run_in_memory(spec, None, tmp_path)).n == 200


def test_comparisons_that_fail_together_count_as_one_trial():
    trial = {"name": "compression_precision", "score": 1.0, "asked": 5}
    units = {str(number): trial | {"read": 5 * (number % 2)} for number in range(20)}
    unreadable = statements.report(units).metrics[-1]
    assert (unreadable.value, unreadable.n) == (0.5, 100)
    assert (unreadable.low, unreadable.high) == pytest.approx(wilson(0.5, 20))


def test_an_echo_or_a_hedge_is_no_answer():
    assert WORLD.read_verdict(WORLD.continuation_prompt((0,), 1)) is None
    question = WORLD.question_at("id", 0)
    seat = WORLD.solve(question)
    assert WORLD.grade(question, f"ANSWER: {seat}, 2 or 3", 0).verdict == "unreadable"
    assert WORLD.grade(question, f"ANSWER: $\\boxed{{{seat}}}$", 0).verdict == "correct"
