"""Extracts an automaton from a model with the L* algorithm, and compares it with the true one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice, product
from typing import ClassVar, Literal, cast

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.diagnostics.automata import l_star
from evaluation.diagnostics.sequences import base as shared
from evaluation.diagnostics.sequences.base import MAX_SEQUENCES, SequenceDiagnostic
from evaluation.kinds import require
from evaluation.protocols import SequenceModel
from evaluation.results import Figure, Graph, Item, Metric, MetricInfo, Report, UnitResult
from simulators.automata import diagram
from simulators.automata.dfa import Dfa
from simulators.automata.finite import FiniteWorld
from simulators.kinds import Ability, advanced
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json

_ALL = "all"


class Extraction(SequenceDiagnostic):
    """Extracts the model's automaton by querying the model, and draws it beside the true one."""

    kind: Literal["extraction"] = "extraction"
    title = "Extraction"
    paired = False
    scores_first_token = True
    needs = SequenceDiagnostic.needs | {Ability.FINITE}
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        "wrong_language": "The model and the true automaton disagree on this string.",
        "extraction_error": "The model is right on this string, but its extracted automaton errs.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "same_language": MetricInfo(
            "Same language",
            "Whether the automaton extracted from the model accepts exactly the same strings as "
            "the true one",
            better="high",
            share=True,
        ),
        "extracted_states": MetricInfo(
            "Extracted states",
            "The number of states in the automaton extracted from the model, which ideally "
            "equals the true number",
        ),
        "shortest_difference": MetricInfo(
            "Length of the shortest difference",
            "The length of the shortest string on which the extracted and the true automaton "
            "disagree, if there is one",
            better="high",
        ),
        "fidelity": MetricInfo(
            "Fidelity to the model",
            "The share of held-out strings on which the extracted automaton agrees with the "
            "model, whether or not the model is right",
            better="high",
            proportion=True,
        ),
    }

    n: int = Field(300, ge=3, le=MAX_SEQUENCES)
    """The number of strings that test each hypothesis. As many more measure `fidelity`."""
    max_length: int | None = advanced(None, ge=1, le=1000)
    """The maximum length of test strings. By default, the longest that fits in training."""
    max_states: int = advanced(20, ge=2, le=500)
    """Learning stops if a hypothesis has more states than this, counting the dead state."""
    max_queries: int = advanced(1000, ge=10, le=1_000_000)
    """Learning stops after this many membership queries."""

    def parts(self, world: TokenWorld) -> list[str]:
        return [_ALL]

    def _strings(self, world: FiniteWorld) -> tuple[list[TokenSequence], list[TokenSequence]]:
        """Returns the strings that test hypotheses, and the held-out strings that measure fidelity.

        The first list has the shortest strings, legal walks and random strings. The second has
        further legal walks and random strings.
        """
        alphabet_size = len(world.language().symbols)
        longest = self.max_length or world.training_length() - 1
        by_length = (product(range(alphabet_size), repeat=length) for length in count())
        short = islice(
            (string for strings in by_length for string in strings),
            min(self.n // 3, alphabet_size**longest),
        )
        walks = [
            tuple(token for token in walk[:longest] if token < alphabet_size)
            for pair in zip(
                world.long_sequences(self.n), world.sequences("id", self.n), strict=True
            )
            for walk in pair
        ][: self.n]
        random_strings = (
            np.random.default_rng(0).integers(alphabet_size, size=(self.n, longest)).tolist()
        )
        mixed = [
            tuple(string) for pair in zip(walks, random_strings, strict=True) for string in pair
        ]
        tests = [string for string in short if len(string) <= longest]
        return tests + mixed[: self.n - len(tests)], mixed[self.n :]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if not units:
            return
        source = require(world, FiniteWorld)
        true_dfa, (tests, held_out) = source.language(), self._strings(source)
        first = source.probabilities(source.start()) if source.given_tokens else None
        threshold = source.least_probability() / 2
        membership = l_star.Membership(model, threshold, source.end_token(), first)
        learned = l_star.learn(membership, true_dfa, tests, self.max_states, self.max_queries)
        outcome: dict[str, Json] = {"stopped_by": learned.stopped_by}
        items = []
        if dfa := learned.dfa:
            answers = zip(held_out, membership.accepted_prefixes(held_out), strict=True)
            faithful = sum(l_star.first_disagreement(dfa, *case) is None for case in answers)
            difference = dfa.shortest_difference(true_dfa)
            outcome |= {"moves": dfa.moves, "accepting": dfa.accepting}
            outcome |= {"faithful": faithful, "difference": difference}
            if difference is not None:
                accepts = membership.accepted_prefixes([difference])[0][-1]
                outcome["confirmed"] = accepts != true_dfa.accepts(difference)
                items.append(_item(source, difference, accepts))
        yield UnitResult({_ALL: outcome}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        source, outcome = require(world, FiniteWorld), units[_ALL]
        stopped = outcome["stopped_by"] and f"learning stopped at {outcome['stopped_by']}"
        if "moves" not in outcome:
            return Report(
                [Metric(n, "id", None, None, None, 0, note=stopped) for n in self.measures]
            )
        true_dfa, difference = source.language(), outcome["difference"]
        dfa = Dfa(
            true_dfa.symbols, tuple(map(tuple, outcome["moves"])), tuple(outcome["accepting"])
        )
        # If learning stopped early, the hypothesis differs from the model. The result is then
        # undefined, unless the model itself confirms a difference from the true language.
        same = None if stopped and not outcome.get("confirmed") else float(difference is None)
        length = len(difference) if same == 0 else None
        exact = {
            "same_language": (same, stopped or statistics.EXACT),
            "extracted_states": (
                dfa.complete_size(),
                stopped or f"true: {true_dfa.complete_size()}",
            ),
            "shortest_difference": (length, "none" if same else stopped or statistics.EXACT),
        }
        metrics = [Metric(n, "id", v, None, None, 1, note=note) for n, (v, note) in exact.items()]
        metrics.append(statistics.proportion("fidelity", "id", outcome["faithful"], self.n))
        return Report(metrics, {"automata": _figure(source, dfa, outcome)})


def _verb(accepts: bool) -> str:
    return "accepts" if accepts else "rejects"


def _item(world: FiniteWorld, string: TokenSequence, model_accepts: bool) -> Item:
    """Returns the item for the shortest string on which the two automata differ."""
    is_legal = world.language().accepts(string)
    return Item(
        id="shortest-difference",
        split="id",
        prompt=world.spell(string),
        gold=f"The true automaton {_verb(is_legal)} this string.",
        output=f"The extracted one {_verb(not is_legal)} it, "
        f"and the model {_verb(model_accepts)} it.",
        verdict="extraction_error" if model_accepts == is_legal else "wrong_language",
        score=0.0,
        data=shared.drawing_data(string),
    )


def _figure(world: FiniteWorld, dfa: Dfa, outcome: Json) -> Figure:
    true_dfa, paths, caption = world.language(), [], "They accept the same strings."
    if outcome["difference"] is not None:
        paths = [string := tuple(outcome["difference"])]
        caption = (
            f"The shortest string on which they differ is “{world.spell(string)}”, which only the "
            f"{'true' if true_dfa.accepts(string) else 'extracted'} one accepts. The model "
            f"itself sides with the {'extracted' if outcome['confirmed'] else 'true'} one."
        )
    if outcome["stopped_by"]:
        caption += f" Learning stopped at {outcome['stopped_by']}: the model's is more complex."
    graphs = [
        diagram.graph(true_dfa, "True", world.state_name, paths),
        diagram.graph(dfa, "Extracted from the model", lambda state: f"m{state}", paths),
    ]
    title = "The true automaton beside the model's"
    return {"title": title, "caption": caption, "graphs": cast(list[Graph], graphs)}
