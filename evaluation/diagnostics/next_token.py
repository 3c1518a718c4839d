from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics
from evaluation.diagnostics import sequence_based as shared
from evaluation.diagnostics.sequence_based import BLOCK, MAX_SEQUENCES, SequenceDiagnostic
from evaluation.protocols import SequenceModel
from evaluation.results import Finding, Item, Measure, Report
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json


class NextToken(SequenceDiagnostic):
    """How often the likeliest next token is legal, and the loss, on held-out sequences."""

    kind: Literal["next_token"] = "next_token"
    title = "Next token"
    measures: ClassVar[Mapping[str, Measure]] = {
        "legal": Measure("Legal predictions", best="high", share=True),
        "loss": Measure("Loss (nats)", best="low"),
        "perplexity": Measure("Perplexity", best="low"),
    }

    n: int = Field(1000, ge=1, le=MAX_SEQUENCES)
    """Sequences. Every run meets the same ones; a smaller n takes the first."""

    def parts(self, world: TokenWorld) -> list[str]:
        return shared.blocks(len(world.sequences("id", self.n)))

    def examine(
        self, world: TokenWorld, model: SequenceModel, units: Sequence[str], seed: int
    ) -> Iterator[Finding]:
        words = world.sequences("id", self.n)
        for unit in units:
            block = words[int(unit) :][:BLOCK]
            rows, items = [], []
            for number, (word, chances) in enumerate(
                zip(block, model.predict(block), strict=True), int(unit) + 1
            ):
                states, best = world.path(word), chances.argmax(axis=1).tolist()
                scored = range(world.given_tokens, len(word))
                illegal = [at for at in scored if world.step(states[at], best[at]) is None]
                loss = -shared.log(chances[scored, word[scored.start :]]).sum()
                rows.append([len(scored) - len(illegal), float(loss), len(scored)])
                at = illegal[0] if illegal else len(word) - 1
                legal = ", ".join(f"“{world.spell((t,))}”" for t in world.legal(states[at]))
                items.append(
                    Item(
                        id=f"sequence-{number}",
                        split="id",
                        prompt=world.spell(word[:at]),
                        gold=f"Legal in {world.state_name(states[at])}: {legal}",
                        output=shared.in_words(world, chances[at]),
                        verdict="illegal" if illegal else CORRECT,
                        score=1 - len(illegal) / len(scored),
                        data=shared.pictured(word[:at])
                        | {"whole_sequence": world.spell(word), "prediction": {"token": best[at]}},
                    )
                )
            yield Finding({unit: rows}, items)

    def report(self, world: TokenWorld, units: Mapping[str, Json]) -> Report:
        rows = np.concatenate(shared.in_order(units))
        legal, losses, note = rows[:, [0, 2]], rows[:, 1:], "the model's output is not finite"
        return Report(
            [
                statistics.of_totals("legal", "id", legal, if_undefined=note, share=True),
                statistics.of_totals("loss", "id", losses, if_undefined=note),
                statistics.of_totals(
                    "perplexity", "id", losses, lambda loss, n: np.exp(loss / n), if_undefined=note
                ),
            ]
        )
