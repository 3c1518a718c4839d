import re
from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pytest
from pydantic import ValidationError

from simulators.automata import languages
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.boundaries import true_boundary
from simulators.kinds import UserError
from simulators.prefixes import Prefixes


def odd_ones_then_odd_zeros(text):
    odd = [run[0] for run in re.findall("0+|1+", text) if len(run) % 2]
    return "1" in odd and "0" in odd[odd.index("1") :]


# Each rule in words, the minimal complete states, and the accepted strings of length 6.
RULES = {
    "tomita_1": (lambda s: "0" not in s, 2, 1),
    "tomita_2": (lambda s: s == "10" * (len(s) // 2), 3, 1),
    "tomita_3": (lambda s: not odd_ones_then_odd_zeros(s), 5, 31),
    "tomita_4": (lambda s: "000" not in s, 4, 44),
    "tomita_5": (lambda s: s.count("0") % 2 == s.count("1") % 2 == 0, 4, 32),
    "tomita_6": (lambda s: (s.count("0") - s.count("1")) % 3 == 0, 3, 22),
    "tomita_7": (lambda s: bool(re.fullmatch("0*1*0*1*", s)), 5, 42),
    "parity": (lambda s: s.count("1") % 2 == 0, 2, 32),
}


def words(symbols, longest):
    return [
        word for length in range(longest + 1) for word in product(range(symbols), repeat=length)
    ]


@pytest.mark.parametrize("name", RULES)
def test_named_languages_follow_their_rules(name):
    (rule, states, of_six), dfa = RULES[name], Automaton(name=name).language()
    assert all(dfa.accepts(word) == rule("".join(map(str, word))) for word in words(2, 9))
    assert dfa.complete_size() == states
    assert sum(map(dfa.accepts, product(range(2), repeat=6))) == of_six


def test_a_counter_counts_ones():
    dfa = Automaton(name="Counter", states=5, remainder=2).language()
    assert all(dfa.accepts(word) == (sum(word) % 5 == 2) for word in words(2, 8))


@pytest.mark.parametrize(
    "regex", ["(a|b)*ab", "^a{2,3}b?$", "[ab]+c", "(a.)*", "a(b|())c", r"a\+b"]
)
def test_a_regex_means_what_it_does_in_python(regex):
    dfa = languages.from_regex(regex)
    assert set(dfa.symbols) <= set("abc+")
    for word in words(len(dfa.symbols), 5):
        assert dfa.accepts(word) == bool(re.fullmatch(regex, "".join(dfa.symbols[t] for t in word)))


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"regex": "(a"}, "regex: it is no regular expression"),
        ({"regex": "*a"}, "regex: it is no regular expression"),
        ({"regex": "a{3,1}"}, "regex: it is no regular expression"),
        ({"regex": "((a{99}){99}){99}"}, "repeats written out"),
        ({"regex": "(a|b)*a(a|b){30}"}, "limit is 2,000 states"),
        ({"regex": "[!-\uffff]"}, "printable|limit of 256"),
        ({"regex": "a{0}b"}, "not supported"),
        ({"regex": "a^b"}, "not supported"),
        ({"regex": "()"}, "only the empty string"),
        ({"regex": "a{40}", "long_strings": "discard"}, "long_strings: fewer than 1%"),
        ({"regex": "a", "name": "parity"}, "only one of them"),
        ({"name": "parity", "states": 7}, "states: it applies only to"),
        ({"name": "counter", "remainder": 3}, "remainder: must be less"),
    ],
)
def test_an_unfit_world_is_refused(values, reason):
    with pytest.raises((UserError, ValidationError), match=reason):
        Automaton(**values).opened(None)


@pytest.mark.parametrize("size", [1, 2, 7, 60])
def test_a_random_automaton_has_the_size_asked_for(size):
    assert [len(languages.at_random(size, 3, seed).moves) for seed in range(4)] == [size] * 4


def test_parity_has_the_worked_probabilities_and_samples_by_them():
    world = Automaton(name="parity")
    assert np.allclose(
        [world.probabilities(0), world.probabilities(1)], [[0.45, 0.45, 0.1], [0.5, 0.5, 0]]
    )
    counts = Counter(world.sequences("train", 20_000))
    assert counts[1, 1, 2] / 20_000 == pytest.approx(0.0225, abs=0.003)


def test_long_strings_are_cut_without_an_end_unless_discarded():
    cut, discarded = (
        Automaton(name="parity", length=8, long_strings=m) for m in ("cut", "discard")
    )
    unended = [word for word in cut.sequences("train", 500) if word[-1] != 2]
    assert len(unended) > 200 and {len(word) for word in unended} == {8}
    assert all(word[-1] == 2 and len(word) <= 8 for word in discarded.sequences("train", 500))
    assert cut.long_sequences(20) == discarded.long_sequences(20)


def test_long_walks_avoid_dead_ends_and_finite_languages_end():
    assert set(Automaton(regex="a*b").long_sequences(30)) == {(0,) * 128, (0,) * 127 + (1,)}
    assert set(Automaton(regex="ab|b").long_sequences(30)) == {(0, 1, 2), (1, 2)}


def test_the_lattice_walks_uniformly_within_its_line():
    world = Lattice(states=3)
    moves = Counter(
        pair for w in world.sequences("train", 300) for pair in zip(world.path(w), w, strict=False)
    )
    assert world.vocabulary() == ("L", "stay", "R") and moves[0, 0] == moves[2, 2] == 0
    assert moves[1, 0] / moves[1, 2] == pytest.approx(1, abs=0.06)
    assert {len(word) for word in world.sequences("id", 9)} == {100}


@pytest.mark.parametrize("seed", range(5))
def test_the_true_boundary_is_what_brute_force_finds(seed):
    world = Automaton(name="random", states=5, seed=seed)
    for first, second in product(range(5), repeat=2):
        expected = [
            word
            for word in words(3, 4)
            if world.allows(first, word) and world.allows(second, word[:-1])
            if not world.allows(second, word)
        ]
        assert true_boundary(world, first, second, 4, 1000, Random(0)) == expected
        sample = true_boundary(world, first, second, 4, 2, Random(0))
        assert len(set(sample) & set(expected)) == min(2, len(expected))


def test_pairs_of_prefixes_keep_to_what_was_asked():
    world = Automaton(name="tomita_7")
    prefixes, lengths = Prefixes(world.path, world.long_sequences(50)), (range(12), range(8, 40))
    for same, equal in product((True, False), repeat=2):
        pairs = prefixes.pairs(300, lengths, same_state=same, equal_length=equal)
        assert len(pairs) == 300
        for first, second in ((prefixes[a], prefixes[b]) for a, b in pairs):
            assert first != second and len(first) in lengths[0] and len(second) in lengths[1]
            assert (world.path(first)[-1] == world.path(second)[-1]) == same
            assert len(first) == len(second) or not equal
    # Nearly all long prefixes are in the last state, but trials weigh the states alike.
    states = Counter(world.path(a)[-1] for a, _ in world.prefix_pairs(400, same_state=True))
    assert len(states) == 4 and min(states.values()) > 50
    assert Automaton(name="tomita_1").prefix_pairs(5, same_state=False) == []
