"""Times the Myhill–Nerode tests against a loop over one suffix and one token at a time."""

import threading
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch

from benchmarks.timing import race
from evaluation.diagnostics.automata.myhill_nerode import COMPRESSION, DISTINCTION, MyhillNerode
from evaluation.kinds import kept_folder
from evaluation.models.scratch import Scratch
from evaluation.protocols import Array
from evaluation.specs import RunSpec
from simulators.automata.world import Automaton
from simulators.token_worlds import TokenSequence
from store import queries
from store.database import Database
from store.files import RunFiles
from store.migrating import migrate
from store.runs import launching
from store.settings import Settings
from store.tables import Run
from workers import runner
from workers.models.scratch.token_model import ScratchModel

WORLD, MODEL, TESTS = Automaton(name="tomita_3"), Scratch(size="small"), MyhillNerode()


def plain_scores(model: ScratchModel) -> dict[str, float]:
    """Computes the scores by sampling each suffix alone, and rereading its prefix for each token.

    It uses Worldlab's trials and random numbers, so the scores must be equal. To its advantage, it
    checks a whole suffix after the other prefix in one pass.
    """
    network, start, epsilon = model.network, len(model.vocabulary), TESTS.threshold(WORLD)

    @torch.inference_mode()
    def probabilities(sequence: TokenSequence) -> Array:
        hidden = network.layers(torch.tensor([[start, *sequence]], device=network.device))[-1][0]
        return np.asarray(network.head(hidden).softmax(-1).cpu())

    def accepted(prefix: TokenSequence, suffix: TokenSequence) -> list[bool]:
        rows = probabilities(prefix + suffix[:-1])[len(prefix) :]
        return [row[token] > epsilon for row, token in zip(rows, suffix, strict=True)]

    def sampled_boundary(
        first: TokenSequence, second: TokenSequence, draws: Array
    ) -> set[TokenSequence]:
        boundary = set()
        for suffix_draws in draws:
            suffix: TokenSequence = ()
            for draw in suffix_draws[: len(suffix_draws) - max(len(first), len(second))]:
                row = probabilities(first + suffix)[-1].astype(float)
                edges = np.where((row > epsilon) | (row == row.max()), row, 0).cumsum()
                suffix += (int(edges.searchsorted(draw * edges[-1], "right")),)
                if suffix[-1] == WORLD.end_token():
                    break
            if False in (verdicts := accepted(second, suffix)):
                boundary.add(suffix[: verdicts.index(False) + 1])
        return boundary

    compression, precision, recall = [], [], []
    for index, pair in enumerate(TESTS.pairs(WORLD, COMPRESSION)):
        compression.append(not sampled_boundary(*pair, TESTS.draws(WORLD, COMPRESSION, index, 0)))
    for index, (first, second) in enumerate(TESTS.pairs(WORLD, DISTINCTION)):
        if boundary := sampled_boundary(first, second, TESTS.draws(WORLD, DISTINCTION, index, 0)):
            legal = ([WORLD.allows(0, prefix + s) for prefix in (first, second)] for s in boundary)
            precision.append(mean(is_legal == [True, False] for is_legal in legal))
        if true := TESTS.boundary(WORLD, (first, second), index):
            recall.append(
                mean(all(accepted(first, s)) and not all(accepted(second, s)) for s in true)
            )
    scores = mean(compression), mean(precision), mean(recall)
    return {
        name: round(score, 9) for name, score in zip(TESTS.metric_names(WORLD), scores, strict=True)
    }


def _execute(database: Database, **spec: Any) -> tuple[Run, dict[str, float]]:
    [queued] = launching.launch(database, RunSpec.model_validate({"world": WORLD} | spec))
    runner.drain(database, "benchmark", threading.Event())
    with database.read() as session:
        [run] = launching.ancestry(session, queued.id)[-1:]
        metrics = queries.metrics(session, [run])[run.id]
    return run, {m.name: round(m.value or 0, 9) for m in metrics if not m.labels}


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    database = Database(Settings(home=folder, database_url=None))
    migrate(database)
    method = {"kind": "pretrain", "steps": 300}
    trained, _ = _execute(database, model=MODEL, method=method, diagnostics="next_token")
    weights = kept_folder(RunFiles(database.settings, trained.id, trained.files), "weights")
    model = ScratchModel.open(MODEL, WORLD, 0, "auto", lambda: None).with_trained(weights)
    earlier = {"kind": "run", "id": trained.id}
    plain, scores, times = race(
        lambda: plain_scores(model),
        lambda: _execute(database, model=earlier, diagnostics=[TESTS])[1],
        rounds or 3,
    )
    if plain != scores:
        raise SystemExit(f"The scores differ: {plain} and {scores}")
    return {"name": "myhill_nerode", "scores": scores, **times}
