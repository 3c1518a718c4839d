import json
import re
from itertools import product
from random import Random

import pytest
from automata.fa.nfa import NFA

from simulators.automata import languages
from simulators.automata.description import describe
from simulators.automata.dfa import DeclaredAutomaton, table_arcs
from simulators.automata.files import read_language
from simulators.kinds import UserError

RESAVED = {
    "as it is": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "spaced": lambda text: ("\n \n" + text.replace("\t", "  ").replace("\n", " \n\n  ")).encode(),
}


@pytest.mark.parametrize("resave", RESAVED)
def test_published_files_give_their_expected_results(shared_data, resave):
    folder = shared_data / "automata"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        data = RESAVED[resave]((folder / name).read_text())
        if not expected["importable"]:
            with pytest.raises(UserError, match="pushdown automaton, not a finite"):
                read_language(data)
            continue
        dfa = read_language(data)
        facts = describe(dfa)
        assert facts["alphabet"] == expected["alphabet"], name
        assert facts["minimal_complete_states"] == expected["minimal_complete_states"], name
        assert facts["accepted_by_length"] == expected["accepted_count_by_length_0_to_6"], name
        for verdict in ("accepted", "rejected"):
            for word in expected[verdict]:
                assert dfa.accepts(tuple(map(dfa.symbols.index, word))) == (verdict == "accepted")


def as_files(dfa):
    arcs = list(table_arcs(dfa.symbols, dfa.moves))
    finals = [str(state) for state, accepting in enumerate(dfa.accepting) if accepting]
    yield "".join(f"{a} {b} {s}\n" for a, s, b in arcs) + "\n".join(finals)
    yield json.dumps({"initial_state": 0, "accepting_states": finals, "transitions": arcs})
    edges = "".join(f'{a} -> {b} [label="{s}"]; ' for a, s, b in arcs)
    looks = f"node [shape=doublecircle]; {' '.join(finals)}; node [shape=circle];"
    yield f"// by hand\ndigraph {{ {looks} qi [shape=point]; qi -> 0; {edges} }}"
    states = "".join(
        f'<state id="{q}">{"<initial/>" * (q == 0)}{"<final/>" * final}</state>'
        for q, final in enumerate(dfa.accepting)
    )
    moves = "".join(
        f"<transition><from>{a}</from><to>{b}</to><read>{s}</read></transition>" for a, s, b in arcs
    )
    yield f"<structure><type>fa</type>{states}{moves}</structure>"


@pytest.mark.parametrize("seed", range(6))
def test_every_format_gives_back_a_random_automaton(seed):
    dfa = languages.at_random(4 + seed, 2, seed)
    assert [read_language(text.encode()) for text in as_files(dfa)] == [dfa] * 4


@pytest.mark.parametrize("seed", range(40))
def test_the_subset_construction_agrees_with_automata_lib(seed):
    random, states = Random(seed), "pqrstu"
    arcs = {
        (random.choice(states), random.choice(["a", "b", ""]), random.choice(states))
        for _ in range(12)
    }
    accepting = set(random.sample(states, 2))
    transitions = {state: {} for state in states}
    for source, symbol, target in arcs:
        transitions[source].setdefault(symbol, set()).add(target)
    nfa = NFA(
        states=set(states),
        input_symbols={"a", "b"},
        transitions=transitions,
        initial_state="p",
        final_states=accepting,
    )
    dfa = DeclaredAutomaton.of(["p"], accepting, arcs, "ab").minimal()
    for word in (word for length in range(6) for word in product((0, 1), repeat=length)):
        assert dfa.accepts(word) == nfa.accepts_input("".join("ab"[symbol] for symbol in word))


def test_damaged_files_are_read_or_refused_but_never_crash():
    random, refused = Random(0), 0
    for text, _ in product(as_files(languages.tomita("tomita_3")), range(60)):
        at = random.randrange(len(text))
        damaged = text[:at] + random.choice(['"', "{", "]", "<", "\0", " x ", "-"]) + text[at + 2 :]
        try:
            read_language(damaged.encode())
        except UserError:
            refused += 1
    assert refused > 100


def jflap(read):
    return (
        '<structure><type>fa</type><state id="0"><initial/></state><state id="1"><final/></state>'
        f"<transition><from>0</from><to>1</to><read>{read}</read></transition></structure>"
    )


def dot(label):
    return f'digraph {{ __start0 -> a; b [shape=DoubleCircle]; a:e -> "b" [label="{label}"] }}'


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        (jflap("0, 1"), [["0"], ["1"]]),
        (jflap("ab"), [["a", "b"]]),
        (jflap("[1-3]"), [["1"], ["2"], ["3"]]),
        (dot("{a,b}"), [["a"], ["b"]]),
        (dot("x\\l&#949;\\l"), [[], ["x"]]),
        (dot("x")[:-1] + " note [shape=plaintext]; note -> b; b -> a [style=invis] }", [["x"]]),
        (dot("x")[:-1] + " b -> a [dir=back, label=<<i>y</i>>] }", [["x"], ["y"]]),
        (dot("ab,c"), [["ab"], ["c"]]),
        (dot("x\\nε"), [[], ["x"]]),
        ("0 1 <eps> <eps>\n1 2 a a 0.5\n2 1.5\n1 Infinity", [["a"]]),
        (
            '{"initial_state": "a", "final_states": "b", "transitions": {"a": {"0": ["b", "a"]}}}',
            [["0"] * n for n in range(1, 6)],
        ),
    ],
)
def test_labels_mean_what_their_authors_meant(text, accepted):
    assert describe(read_language(text.encode()))["shortest_accepted"] == accepted


def nth_from_last(n):
    return (
        "0 0 a\n0 0 b\n0 1 a\n"
        + "".join(f"{q} {q + 1} {s}\n" for q in range(1, n) for s in "ab")
        + str(n)
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("0 1 a\nMy title\n1", "line 2 is neither"),
        ("0 1 a, b\n1", "line 1 must have one symbol"),
        ("0\t1\t \t \n1", "cannot be a space"),
        ('{"transitions": {"a": {"1": "a", "1": "b"}}}', "key '1' is given twice"),
        ('// mine\n{"transitions": {}}', "before its JSON"),
        ("digraph { __start0 -> {b -> c} }", "b -> c has no label"),
        ("\n" * 2**20 + "0", "the limit is 1,000,000"),
        (
            dot(",".join(map(str, range(200))))[:-1].replace(
                'a:e -> "b"', "{%s} -> {%s}" % ((" ".join(map(str, range(40))),) * 2)
            )
            + "}",
            "limit of 200,000",
        ),
        ("0 1 a", "no accepting state"),
        ("digraph { a -> b [label=x] }", "no start state"),
        ("digraph { __start0 -> a; a -> b }", "a -> b has no label"),
        ("digraph {\n a -> ;\n}", "line 2 is not DOT"),
        ("digraph " + "{" * 40 + "}" * 40, "nested more than"),
        ('{"transitions": [[1, 2]]}', "transitions must be"),
        (
            '{"states": ["a"], "initial_state": "b", "final_states": "a", "transitions": {}}',
            "state 'b' is used",
        ),
        ("[" * 100_000, "nested too deeply"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><structure>&b;</structure>', "document type"),
        ("\n\n<structure>\n<a></structure>", "line 4 is not well-formed"),
        (jflap("a").replace("<to>1", "<to>7"), "transition 1 names '7'"),
        (nth_from_last(40), "limit is 2,000 states"),
        ("".join(f"0 0 s{n}\n" for n in range(300)) + "0", "limit of 256"),
        ("0" * 2**22, "limit of 2 MB"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", value[:24]),
)
def test_an_unfit_file_is_refused_with_the_cause(text, reason):
    with pytest.raises(UserError, match=reason):
        read_language(text.encode())
