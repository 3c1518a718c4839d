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
    """Learns the model's own automaton by asking it, and draws that beside the true one."""

    kind: Literal["extraction"] = "extraction"
    title = "Extraction"
    paired = False
    needs = SequenceDiagnostic.needs | {Ability.FINITE}
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "same_language": MetricInfo("Same language", share=True),
        "extracted_states": MetricInfo("Extracted states"),
        "shortest_difference": MetricInfo("Length of the shortest difference"),
        "fidelity": MetricInfo("Fidelity to the model", proportion=True),
    }

    n: int = Field(300, ge=3, le=MAX_SEQUENCES)
    """Strings on which each hypothesis is tested. As many others measure `fidelity`."""
    max_length: int | None = advanced(None, ge=1, le=1000)
    """Of those strings. By default, the longest that training could show whole."""
    max_states: int = advanced(20, ge=2, le=500)
    """Learning stops before a hypothesis with more states, the dead one included."""
    max_queries: int = advanced(1000, ge=10, le=1_000_000)
    """Learning stops after this many membership queries."""

    def parts(self, world: TokenWorld) -> list[str]:
        return [_ALL]

    def _strings(self, world: FiniteWorld) -> tuple[list[TokenSequence], list[TokenSequence]]:
        """For learning: the shortest strings, legal walks and random strings. For fidelity: more
        of the last two."""
        symbols = len(world.language().symbols)
        longest = self.max_length or world.training_length() - 1
        by_length = (product(range(symbols), repeat=length) for length in count())
        short = islice(
            (word for own in by_length for word in own), min(self.n // 3, symbols**longest)
        )
        walks = [
            tuple(token for token in walk[:longest] if token < symbols)
            for pair in zip(
                world.long_sequences(self.n), world.sequences("id", self.n), strict=True
            )
            for walk in pair
        ][: self.n]
        noise = np.random.default_rng(0).integers(symbols, size=(self.n, longest)).tolist()
        mixed = [tuple(word) for pair in zip(walks, noise, strict=True) for word in pair]
        tests = [word for word in short if len(word) <= longest]
        return tests + mixed[: self.n - len(tests)], mixed[self.n :]

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        if not units:
            return
        source = require(world, FiniteWorld)
        true, (tests, held_out) = source.language(), self._strings(source)
        membership = l_star.Membership(model, source.least_probability() / 2, source.end_token())
        learned = l_star.learn(membership, true, tests, self.max_states, self.max_queries)
        outcome: dict[str, Json] = {"stopped_by": learned.stopped_by}
        items = []
        if dfa := learned.dfa:
            answers = zip(held_out, membership.of_prefixes(held_out), strict=True)
            faithful = sum(l_star.first_dispute(dfa, *case) is None for case in answers)
            difference = dfa.shortest_difference(true)
            outcome |= {"moves": dfa.moves, "accepting": dfa.accepting}
            outcome |= {"faithful": faithful, "difference": difference}
            if difference is not None:
                accepts = membership.of_prefixes([difference])[0][-1]
                outcome["confirmed"] = accepts != true.accepts(difference)
                items.append(_item(source, difference, accepts))
        yield UnitResult({_ALL: outcome}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        source, found = require(world, FiniteWorld), units[_ALL]
        stopped = found["stopped_by"] and f"learning stopped at {found['stopped_by']}"
        if "moves" not in found:
            return Report(
                [Metric(n, "id", None, None, None, 0, note=stopped) for n in self.measures]
            )
        true, difference = source.language(), found["difference"]
        dfa = Dfa(true.symbols, tuple(map(tuple, found["moves"])), tuple(found["accepting"]))
        # A hypothesis that was given up is known to differ from the model, even if it is the truth.
        same = None if stopped and not found.get("confirmed") else float(difference is None)
        length = len(difference) if same == 0 else None
        exact = {
            "same_language": (same, stopped or statistics.EXACT),
            "extracted_states": (dfa.complete_size(), stopped or f"true: {true.complete_size()}"),
            "shortest_difference": (length, "none" if same else stopped or statistics.EXACT),
        }
        metrics = [Metric(n, "id", v, None, None, 1, note=note) for n, (v, note) in exact.items()]
        metrics.append(statistics.proportion("fidelity", "id", found["faithful"], self.n))
        return Report(metrics, {"automata": _figure(source, dfa, found)})


def _verb(accepts: bool) -> str:
    return "accepts" if accepts else "rejects"


def _item(world: FiniteWorld, word: TokenSequence, model_accepts: bool) -> Item:
    true = world.language().accepts(word)
    return Item(
        id="shortest-difference",
        split="id",
        prompt=world.spell(word),
        gold=f"The true automaton {_verb(true)} this string.",
        output=f"The extracted one {_verb(not true)} it, and the model {_verb(model_accepts)} it.",
        verdict="extraction_error" if model_accepts == true else "wrong_language",
        score=0.0,
        data=shared.pictured(word),
    )


def _figure(world: FiniteWorld, dfa: Dfa, found: Json) -> Figure:
    true, paths, caption = world.language(), [], "They accept the same strings."
    if found["difference"] is not None:
        paths = [word := tuple(found["difference"])]
        caption = (
            f"The shortest string on which they differ is “{world.spell(word)}”, which only the "
            f"{'true' if true.accepts(word) else 'extracted'} one accepts. The model itself sides "
            f"with the {'extracted' if found['confirmed'] else 'true'} one."
        )
    if found["stopped_by"]:
        caption += f" Learning stopped at {found['stopped_by']}: the model's own is more complex."
    graphs = [
        diagram.graph(true, "True", world.state_name, paths),
        diagram.graph(dfa, "Extracted from the model", lambda state: f"m{state}", paths),
    ]
    title = "The true automaton beside the model's"
    return {"title": title, "caption": caption, "graphs": cast(list[Graph], graphs)}
