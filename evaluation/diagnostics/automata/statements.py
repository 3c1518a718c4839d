"""The Myhill–Nerode trials of a puzzle, in which a model judges one statement at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np

from evaluation import statistics
from evaluation.asking import final_text
from evaluation.diagnostics.automata.suffixes import Pair
from evaluation.diagnostics.sequences import base as shared
from evaluation.kinds import require
from evaluation.protocols import Prompt, SequenceModel, TextModel
from evaluation.results import Report, UnitResult
from simulators.extras import HasStatements
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json

UNREADABLE = "unreadable_comparisons"
_STATEMENTS_PER_TRIAL = 5
MAX_QUESTIONS = 2 * _STATEMENTS_PER_TRIAL
"""The maximum number of questions in a trial: each statement is asked after both prefixes."""

_COMPRESSION, _RECALL = "compression_precision", "distinction_recall"
_REPLY_TOKENS = 1000
_YES_NO = {True: "yes", False: "no", None: "unreadable"}

Judgement = tuple[bool | None, str]
"""Whether the model accepts the statement (None if its reply is unreadable), and the reply."""


def _statements(world: TokenWorld, pair: Pair, index: int) -> list[int]:
    """Returns the tokens of the statements that one trial asks about.

    If both prefixes reach the same state, each statement is drawn with equal probability from the
    legal ones or from all. Otherwise they are legal after the first prefix only.
    """
    random = Random(index)
    first, second = (world.legal(world.path(prefix)[-1]) for prefix in pair)
    if world.path(pair[0])[-1] == world.path(pair[1])[-1]:
        pools = first, range(len(world.vocabulary()))
        return [random.choice(random.choice(pools)) for _ in range(_STATEMENTS_PER_TRIAL)]
    boundary = [token for token in first if token not in second]
    return random.sample(boundary, min(len(boundary), _STATEMENTS_PER_TRIAL))


def _judgements(
    world: TokenWorld,
    model: SequenceModel | TextModel,
    cases: Sequence[tuple[TokenSequence, int]],
    epsilon: float,
) -> list[Judgement]:
    """Returns the model's judgement of each (prefix, statement) case.

    A language model is asked in text. Any other model accepts a statement if it gives the
    statement's token a probability above epsilon.
    """
    if not isinstance(model, TextModel):
        rows = model.predict([(*prefix, token) for prefix, token in cases])
        probabilities = [float(row[-1, token]) for row, (_, token) in zip(rows, cases, strict=True)]
        return [
            (probability > epsilon, shared.percent(probability)) for probability in probabilities
        ]
    puzzle = require(world, HasStatements)
    prompts = [Prompt(puzzle.continuation_prompt(*case), _REPLY_TOKENS) for case in cases]
    return [
        (None if reply.cut_off else puzzle.read_verdict(final_text(reply)), reply.text)
        for reply in model.generate(prompts)
    ]


def trials(
    world: TokenWorld,
    model: SequenceModel | TextModel,
    test: str,
    batch: Mapping[int, Pair],
    epsilon: float,
) -> UnitResult:
    """Runs a batch of compression or distinction trials, given as prefix pairs by trial number."""
    name = _COMPRESSION if _COMPRESSION.startswith(test) else _RECALL
    tokens = {index: _statements(world, pair, index) for index, pair in batch.items()}
    cases = [(prefix, token) for i in batch for token in tokens[i] for prefix in batch[i]]
    judged, unit_result = iter(_judgements(world, model, cases, epsilon)), UnitResult({}, [])
    for index, pair in batch.items():
        answers = [tuple(islice(judged, 2)) for _ in tokens[index]]
        readable = [(a, b) for (a, _), (b, _) in answers if a is not None and b is not None]
        score, failure_verdict = None, "unreadable"
        if readable and name == _COMPRESSION:
            score, failure_verdict = float(all(a == b for a, b in readable)), "splits_one_state"
        elif readable:
            score, failure_verdict = (
                float(np.mean([a and not b for a, b in readable])),
                "missed_difference",
            )
        outcome = {"name": name, "score": score, "asked": len(answers), "read": len(readable)}
        unit_result.units[f"{test}/{index}"] = outcome
        if not answers:
            continue
        lines, replies = [], []
        for token, (first, second) in zip(tokens[index], answers, strict=True):
            statement = f"“{world.spell((token,))}”"
            lines.append(f"{statement}: {_YES_NO[first[0]]} after A, {_YES_NO[second[0]]} after B")
            replies += [f"{statement} after A: {first[1]}", f"{statement} after B: {second[1]}"]
        item = shared.pair_item(
            world,
            pair,
            f"{name.replace('_', '-')}-{index + 1}",
            score or 0.0,
            CORRECT if score == 1 else failure_verdict,
            "\n".join(lines),
        )
        unit_result.items.append(replace(item, data=item.data | {"replies": "\n\n".join(replies)}))
    return unit_result


def report(units: Mapping[str, Json]) -> Report:
    """Returns compression precision, distinction recall and the share of unreadable comparisons."""
    outcomes, metrics = [units[unit] for unit in sorted(units)], []
    for name in (_COMPRESSION, _RECALL):
        test_outcomes = [outcome for outcome in outcomes if outcome["name"] == name]
        scores = [outcome["score"] for outcome in test_outcomes if outcome["read"]]
        metric = statistics.mean_share(name, scores)
        if name == _COMPRESSION:
            metric = statistics.proportion(name, "id", sum(scores), len(scores))
        empty = sum(not outcome["asked"] for outcome in test_outcomes)
        reasons = {
            "with an empty boundary": empty,
            "without a readable comparison": len(test_outcomes) - len(scores) - empty,
        }
        left_out = " and ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
        metrics.append(replace(metric, note=f"trials left out: {left_out}") if left_out else metric)
    # The comparisons of one trial share their prefixes, so the trial is the independent unit.
    counts = np.array([[o["asked"] - o["read"], o["asked"]] for o in outcomes if o["asked"]])
    unreadable = statistics.of_totals(UNREADABLE, "id", counts, if_undefined="no items", share=True)
    return Report([*metrics, replace(unreadable, n=sum(o["asked"] for o in outcomes))])
