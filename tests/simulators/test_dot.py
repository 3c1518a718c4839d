import pytest

from simulators.automata.description import describe
from simulators.automata.dot_syntax import parse_dot
from simulators.automata.files import read_language
from simulators.kinds import UserError


def accepted(statements):
    text = f"digraph {{ __start0 -> p; q [shape=doublecircle]\n{statements}\n}}"
    return [" ".join(word) for word in describe(read_language(text.encode()))["shortest_accepted"]]


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("p -> q [color=red; label=a,][style=bold]", ["a"]),
        ("r, s [peripheries=3]; p -> r [label=a]; p -> s [label=b]", ["a", "b"]),
        ("p -> r, q [label=a]", ["a"]),
        ("p -> r -> q [label=a]", ["a a"]),
        ("p -> {r -> q [label=b]} [label=a]", ["a", "a b"]),
        ('p:n:w -> "q" [label="a" + "b"] # a comment {', ["ab"]),
        ('p -> q [label="a\\\nb"] /* p -> q [label=c] " */', ["ab"]),
        ("EDGE [label=a]; { edge [label=b]; p -> r } r -> q", ["b a"]),
        ("subgraph s { edge [label=b] } subgraph s { p -> q }", ["b"]),
        ("r; node [shape=doublecircle]; r; s; p -> r [label=a]; p -> s [label=b]", ["b"]),
        ("{ r } [shape=doublecircle]; p -> r [label=a]; p -> q [label=b]", ["b"]),
        ("p -> q [xlabel=a]", ["a"]),
        ("p -> q [label=<<b>a</b><br/>b>]", ["a", "b"]),
        ("p -> q [key=0, label=a]; p -> q [key=1, label=b]", ["a", "b"]),
        ('p -> q [label="!,/,<=,push"]', ["!", "/", "<=", "push"]),
        ('p -> q [label="-1,coin(5),</p>,log in,0.5"]', ["-1", "0.5", "</p>", "coin(5)", "log in"]),
    ],
)
def test_statements_mean_what_they_mean_to_graphviz(statements, words):
    assert accepted(statements) == words


@pytest.mark.parametrize(
    "label", [*"εϵɛΛλ\U0001d700", "eps", "&epsilon;", r"$\varepsilon$", r"\lambda", "<eps>"]
)
def test_an_empty_move_has_many_spellings(label):
    assert accepted(f'p -> r [label="{label}"]; r -> q [label=a]') == ["a"]


@pytest.mark.parametrize(
    ("reason", "labels"),
    [
        ("formula", ["!p", "¬p", "p & q", "p && !q", "a|b", "x > 0", "x := 0", "p or q"]),
        ("pushdown", ["a / push(A)", "a,Z/AZ", "a, ε → A", "a;Z->AZ", "b, pop(A)"]),
        ("transducer", ["a/x", "a:b", "0/1,R"]),
        ("probability", ["a: 0.5", "a (0.25)"]),
        ("several symbols", ["a-z", "[0-9]", "[^a]", "0..9", "Σ", "otherwise", "a b", "(ab)*"]),
        ("inside brackets", ["[a,b]", "f(x, y)"]),
        ("leaves symbols out", ["0, 1, ..., 9"]),
    ],
)
def test_a_label_that_is_no_symbol_is_refused_with_the_reason(reason, labels):
    for label in labels:
        with pytest.raises(UserError, match=f"the edge p -> q .*{reason}"):
            accepted(f'p -> q [label="{label}"]')


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("graph { a -- b }", "one directed graph"),
        ("digraph {} digraph {}", "one directed graph"),
        ("digraph {\na -- b }", "line 2 has an undirected edge"),
        ("digraph {\na -> b [label=5c] }", "line 2 is not DOT.*double quotes"),
        ('digraph {\na -> b [label="x] }', "line 2 is not DOT"),
        ("strict digraph { a -> b [label=x]; a -> b [label=y] }", "two labels"),
        ('digraph { label="Inf(0)\\n[Büchi]"; a }', "infinite words"),
        ("digraph { __start0 -> a; a -> b [label=x, dir=none] }", "which way"),
        ("digraph { s -> a; t -> b; b [peripheries=2] }", "no start state"),
        ("digraph { s -> a; s -> b [label=x]; b [peripheries=2] }", "no start state"),
        ("digraph { " + "a " * 150_000 + "}", "300,000 characters"),
    ],
    ids=range(11),
)
def test_an_unfit_graph_is_refused_with_the_reason(text, reason):
    with pytest.raises(UserError, match=reason):
        read_language(text.encode())


def test_edges_are_counted_before_they_are_made():
    nodes = "{" + " ".join(map(str, range(1000))) + "}"
    with pytest.raises(UserError, match="limit of 200,000"):
        parse_dot(f"digraph {{ {nodes} -> {nodes} [style=invis] }}")
