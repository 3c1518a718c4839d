"""Each diagnostic of automata against the oracle, a worked example and a planted flaw."""

from itertools import permutations, product
from random import Random

import numpy as np
import pytest

from evaluation.diagnostics.automata import suffixes
from evaluation.diagnostics.automata.myhill_nerode import MyhillNerode
from evaluation.diagnostics.sequences.length import Length
from evaluation.diagnostics.sequences.same_state import jensen_shannon
from evaluation.models import trackers
from evaluation.models.trackers import Tracker
from simulators.automata.dfa import DEAD, Dfa
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.boundaries import true_boundary
from tests.fixtures.models import metric, run_in_memory

PARITY, TOMITA_3 = Automaton(name="parity"), Automaton(name="tomita_3")
ALL = [
    {"kind": kind, "n": 60}
    for kind in ("next_token", "length", "same_state", "myhill_nerode", "extraction")
]


@pytest.fixture
def examine(tmp_path):
    def examined(world, model, *diagnostics):
        values = {"world": world, "model": "oracle", "diagnostics": list(diagnostics)}
        return run_in_memory(values, model, tmp_path)

    return examined


def constant(*probabilities):
    return Tracker(0, lambda *_: 0, lambda _: np.array(probabilities))


def altered(world, change):
    """The oracle, but for `change(prefix, true chances)`."""
    return Tracker(
        (),
        lambda prefix, token: (*prefix, token),
        lambda prefix: np.array(change(prefix, world.probabilities(world.path(prefix)[-1]))),
    )


@pytest.mark.parametrize(
    "world",
    [TOMITA_3, Automaton(name="random", states=6, symbols=3), Lattice(states=4, length=20)],
    ids=lambda world: world.label(),
)
def test_the_oracle_is_perfect(world, examine):
    found = examine(world, None, *ALL)
    for name in (*MyhillNerode.metric_names(world), "legal", "same_language", "fidelity"):
        assert metric(found, name).value == 1
    for split in world.test_splits():
        for name in ("excess_cross_entropy", "wrong_prefixes", "same_state_divergence"):
            assert metric(found, name, split).value == pytest.approx(0, abs=1e-9)
        assert metric(found, "different_state_divergence", split).value > 0.01
        assert metric(found, "termination_accuracy", split).value == (
            1 if world.end_token() else None
        )
    assert metric(found, "extracted_states").value == world.language().complete_size()
    assert metric(found, "distinction_recall", control="uniform").value == 0
    assert metric(found, "compression_precision", control="uniform").value == 1


@pytest.mark.parametrize("values", [{"name": "tomita_1"}, {"regex": "a"}, {"regex": "ab|ba"}])
def test_what_a_language_cannot_show_is_undefined_with_the_reason(values, examine):
    found = examine(Automaton(**values), None, *ALL)
    undefined = [m for r in found.reports.values() for m in r.metrics if m.value is None]
    assert metric(found, "termination_accuracy", "ood_4x") in undefined
    assert all(each.note for each in undefined) and metric(found, "legal").value == 1


def test_next_token_has_the_worked_loss_and_catches_an_illegal_favourite(examine):
    found = examine(Automaton(name="tomita_4"), constant(0.5, 0.25, 0.25), ALL[0])
    world = Automaton(name="tomita_4")
    texts = ["".join(map(str, word)) for word in world.sequences("id", 60)]
    tokens = sum(map(len, texts))
    after_two_zeros = sum(text[:at].endswith("00") for text in texts for at in range(len(text)))
    assert metric(found, "legal").value == pytest.approx(1 - after_two_zeros / tokens)
    bits = sum(1 if token == "0" else 2 for text in texts for token in text)
    assert metric(found, "perplexity").value == pytest.approx(2 ** (bits / tokens))
    assert metric(found, "perplexity", control="uniform").value == pytest.approx(3)
    assert next(i for i in found.items if i.verdict == "illegal").prompt.endswith("0 0")


def test_a_state_blind_guess_at_parity_costs_what_the_worked_example_says(examine):
    found = examine(PARITY, constant(0.475, 0.475, 0.05), {"kind": "length", "n": 200})
    for control in ({}, {"control": "state-blind"}):
        excess = metric(found, "excess_cross_entropy", "ood_4x", **control).value
        assert excess == pytest.approx((0.0207 + 0.0513) / 2, abs=4e-4)
    assert metric(found, "termination_accuracy", "ood_4x").value == 0.5
    assert metric(found, "termination_error", "ood_4x").value == pytest.approx(0.05)


def test_a_model_that_stops_ending_after_its_training_length_is_caught(examine):
    def forgets(prefix, true):
        return true if len(prefix) < 32 else [0.4999, 0.4999, 0.0002]

    found = examine(PARITY, altered(PARITY, forgets), *ALL[:3])
    assert [metric(found, "termination_accuracy", s).value for s in PARITY.test_splits()] == [
        1,
        0.5,
        0.5,
    ]
    whole, of_ending = (
        metric(found, n, "ood_2x").value for n in ("excess_cross_entropy", "termination_excess")
    )
    assert whole == pytest.approx(of_ending, rel=1e-4) and whole > 0.2
    assert metric(found, "equal_length_divergence", "ood_2x").value == 0
    assert metric(found, "position_divergence", "ood_2x").low > 0.01
    assert {i.verdict for i in found.items if i.id.startswith("walk")} == {"refuses_to_end"}


def test_jensen_shannon_agrees_with_scipy():
    from scipy.spatial.distance import jensenshannon

    first, second = np.random.default_rng(0).dirichlet([0.3] * 4, (2, 20))
    assert np.allclose(jensen_shannon(first, second), jensenshannon(first, second, axis=1) ** 2)


def test_errors_are_systematic_only_if_seeds_fail_on_the_same_strings(examine):
    def seed(salt):
        def fails_more_when_longer(prefix, true):
            is_wrong = Random(f"{salt}{prefix}").random() < len(prefix) / 128
            return [1.0, 0, 0] if is_wrong else true

        return examine(PARITY, altered(PARITY, fails_more_when_longer), ALL[1]).units["length"]

    def kappa(*seeds):
        found = Length(n=60).across_seeds(PARITY, seeds)
        return next(m for m in found if (m.name, m.split) == ("error_kappa", "ood_4x"))

    first, second = seed(0), seed(1)
    assert kappa(first, first).value == pytest.approx(1)
    assert abs(kappa(first, second).value) < 0.04
    assert kappa(*[examine(PARITY, None, ALL[1]).units["length"]] * 2).value is None


class Lift(Lattice):
    """The worked example: three floors, with every ordered pair of its eight prefixes."""

    def language(self):
        return Dfa(("U", "D"), ((1, DEAD), (2, 0), (DEAD, 1)), (True,) * 3)

    def prefix_pairs(self, count, *, same_state):
        words = [w for n in (2, 3, 4) for w in product((0, 1), repeat=n) if self.allows(0, w)]
        pairs = permutations(words, 2)
        return [(a, b) for a, b in pairs if (self.path(a)[-1] == self.path(b)[-1]) == same_state]


def spelled(text):
    return tuple(map("UD".index, text))


CONTEXTS = {"UU": (0, 1.0), "UD": (0.6, 0.4), "DU": (0.5, 0.5), "DD": (1.0, 0)}
LAST_TWO = Tracker(
    "", lambda seen, token: (seen + "UD"[token])[-2:], lambda seen: np.array(CONTEXTS[seen])
)


@pytest.mark.parametrize(
    ("first", "second", "true", "model"),
    [
        ("UUDU", "UDUU", "", "U"),
        ("UDUU", "UUDU", "", ""),
        ("UDU", "UU", "U DUU", "U"),
        ("UDU", "UD", "D UDD", "DD"),
        ("UU", "UD", "D", "DD"),
        ("UUD", "UD", "D UDD", ""),
    ],
)
def test_the_boundaries_of_the_worked_example(first, second, true, model):
    world, pair = Lift(), (spelled(first), spelled(second))
    states = (world.path(prefix)[-1] for prefix in pair)
    assert true_boundary(world, *states, 3, 99, Random(0)) == list(map(spelled, true.split()))
    draws = np.random.default_rng(0).random((1, 300, 7))
    [found] = suffixes.model_boundaries(LAST_TWO, [pair], draws, 0.01, None)
    assert [trace.suffix for trace in found] == list(map(spelled, model.split()))


def test_the_scores_of_the_worked_example():
    # So many samples meet every accepted suffix.
    tests = MyhillNerode(depth=3, max_length=7, compression_suffixes=300, distinction_suffixes=300)
    unit_results = list(tests.examine(Lift(), LAST_TWO, tests.parts(Lift()), 0))
    units = {unit: outcome for each in unit_results for unit, outcome in each.units.items()}
    found = [(m.value, m.n) for m in tests.report(Lift(), units).metrics[:4]]
    assert np.allclose(found, [(4 / 7, 14), (10 / 11, 33), (3 / 7, 42), (13 / 14, 42)], atol=1e-12)
    [item] = (
        i for each in unit_results for i in each.items if i.prompt == "A: U U D U\nB: U D U U"
    )
    assert item.gold == "A and B reach the same state, 3."
    assert (
        item.output
        == "Yet the model writes “U” after A, and rejects it after B (“U” has 50% against 0%)."
    )


def test_acceptance_is_strict_and_nothing_follows_the_end():
    def rejected(probability):
        model = Tracker(
            0,
            lambda _, token: token,
            lambda s: np.array([[0, 0, 1], [0.5, 0.5 - probability, probability], [1, 0, 0]][s]),
        )
        [found] = suffixes.model_boundaries(model, [((0,), (1,))], np.zeros((1, 3, 9)), 0.25, 2)
        return [trace.suffix for trace in found]

    assert rejected(0.25) == [(2,)] and rejected(0.26) == []


def test_nearly_perfect_legal_tokens_hide_a_wrong_automaton(examine):
    found = examine(TOMITA_3, trackers.ngram(TOMITA_3, 4), *ALL)
    assert metric(found, "legal").value > 0.97
    assert metric(found, "compression_precision").high < 0.95
    assert metric(found, "distinction_recall").high < 0.7
    assert metric(found, "same_language").value == 0


def test_extraction_finds_a_planted_automaton_and_the_shortest_difference(examine):
    six = trackers.oracle(Automaton(name="counter", states=6))
    found = examine(Automaton(name="counter", states=3), six, ALL[4])
    assert [metric(found, n).value for n in ("same_language", "extracted_states", "fidelity")] == [
        0,
        6,
        1,
    ]
    [item] = found.items
    assert (item.prompt, item.verdict) == ("1 1 1", "wrong_language")
    graphs = found.reports["extraction"].figures["automata"]["graphs"]
    assert [len(graph["nodes"]) for graph in graphs] == [3, 6]


@pytest.mark.parametrize("limit", [{"max_states": 4}, {"max_queries": 10}])
def test_extraction_says_when_it_gave_up(limit, examine):
    found = examine(Automaton(name="counter", states=9), None, ALL[4] | limit)
    assert metric(found, "same_language").value is None
    assert metric(found, "same_language").note == f"learning stopped at {next(iter(limit))}"


class Open:
    """Its second layer holds `feature` of the prefix, and all else is noise."""

    batch_size = 10

    def __init__(self, feature):
        self.feature = feature

    predict = follow = lambda *_: None

    def with_random_weights(self, seed):
        return Open(lambda _: 0)

    def activations(self, prefixes, site="residual", edit=None):
        words, lengths = prefixes.sequences, prefixes.lengths
        values = [self.feature(w[:at]) for w, own in zip(words, lengths, strict=True) for at in own]
        layers = np.random.default_rng(0).normal(0, 0.05, (3, len(values), 4))
        layers[1] += np.eye(4)[values]
        return layers


def test_the_probe_reads_a_state_that_is_there_and_no_other(examine):
    probe = {"kind": "probe", "n": 100, "samples": 200}
    knows = examine(PARITY, Open(lambda prefix: sum(prefix) % 2), probe)
    values = [m.value for m in knows.reports["probe"].metrics if not m.labels]
    assert values == [1, 1, 1]
    assert metric(knows, "state_accuracy", "ood_2x", control="random weights").high < 0.6
    assert metric(knows, "state_accuracy", "ood_2x", control="last token alone").high < 0.6
    assert (
        metric(examine(PARITY, Open(lambda p: len(p) % 4), probe), "state_accuracy", "ood_2x").high
        < 0.6
    )


def test_trials_do_not_depend_on_their_batch():
    class Narrow(Tracker):
        batch_size = 1

    model, tests = trackers.ngram(TOMITA_3), MyhillNerode(n=12)
    results = [
        [
            item
            for each in tests.examine(TOMITA_3, own, tests.parts(TOMITA_3), 3)
            for item in each.items
        ]
        for own in (model, Narrow(**vars(model)))
    ]
    assert results[0] == results[1] and len(results[0]) > 12


@pytest.mark.parametrize(
    "values",
    [{"regex": "(a|b|c|d)*dcbadcba"}, {"regex": "(ab)*c?"}, {"name": "parity", "stop": 0.01}],
    ids=["rarely accepts", "must soon end", "rarely ends"],
)
def test_awkward_languages_do_not_fail_the_oracle(values, examine):
    world = Automaton(**values)
    found = examine(world, None, *ALL[3:])
    assert metric(found, "same_language").value == metric(found, "distinction_recall").value == 1
    reached = {world.path(first)[-1] for first, _ in world.prefix_pairs(200, same_state=False)}
    assert len(reached) >= min(7, len(world.language().moves))
