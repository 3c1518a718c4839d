"""Measures whether a model that may call the simulator calls it on the right items."""

from collections.abc import Mapping, Sequence

import numpy as np

from evaluation import statistics
from evaluation.asking import grade_reply
from evaluation.protocols import Array, Reply
from evaluation.results import Figure, Metric, Report
from simulators.worlds import CORRECT, Json, Question, QuestionWorld


def outcome(
    world: QuestionWorld, question: Question, reply: Reply, tolerance: float
) -> dict[str, Json]:
    """Returns a call's probability, whether it was made, and the scores without and with it."""
    if not (choice := reply.choice):
        return {}
    scores = [
        int(grade_reply(world, question, option, tolerance).verdict == CORRECT)
        for option in (choice.without_call, choice.with_call)
    ]
    return {"call": [choice.probability, int(choice.called), *scores]}


def sweep(probabilities: Array, without: Array, with_call: Array) -> tuple[Array, Array, Array]:
    """Returns every threshold at which the calls change, with its call rate and accuracy.

    The thresholds run from never calling to always calling.
    """
    order = np.argsort(-probabilities, kind="stable")
    ranked = probabilities[order]
    calls = np.flatnonzero(np.r_[True, ranked[:-1] > ranked[1:], True])
    thresholds = np.r_[1.0, (ranked[:-1] + ranked[1:]) / 2, -1.0][calls]
    gained = np.r_[0, np.cumsum((with_call - without)[order])][calls]
    return thresholds, calls / len(probabilities), (without.sum() + gained) / len(probabilities)


def summarise(by_split: Mapping[str, Sequence[Json]]) -> Report:
    """Returns the call metrics and a figure for each split whose outcomes record calls."""
    report = Report([])
    for split, outcomes in by_split.items():
        if "call" in outcomes[0]:
            probabilities, called, without, with_call = np.array([o["call"] for o in outcomes]).T
            report.metrics.extend(_metrics(split, called, without, with_call))
            report.figures[f"calls {split}"] = _figure(
                split, probabilities, called, without, with_call
            )
    return report


def _metrics(split: str, called: Array, without: Array, with_call: Array) -> list[Metric]:
    n, rate, benefit = len(called), called.mean(), with_call - without
    policies = {"never": 0.0, "always": 1.0, "random": rate}
    # The gain is the covariance of calling and benefit, so each item's share is centred on both.
    shares = (called - rate) * (benefit - benefit.mean())
    return [
        statistics.proportion("call_rate", split, float(called.sum()), n),
        statistics.mean("selection_gain", split, shares.tolist(), if_empty="no items"),
        *(
            statistics.proportion(
                "accuracy", split, float((without + share * benefit).sum()), n, {"calls": policy}
            )
            for policy, share in policies.items()
        ),
    ]


def _figure(
    split: str, probabilities: Array, called: Array, without: Array, with_call: Array
) -> Figure:
    _, rates, accuracies = sweep(probabilities, without, with_call)
    ends = [accuracies[0].item(), accuracies[-1].item()]
    chosen = np.where(called, with_call, without).mean().item()
    return {
        "title": f"Accuracy against call rate on {split}",
        "caption": "Choosing when to call helps where its curve lies above random calling.",
        "x_title": "share of items with a call",
        "y_title": "accuracy",
        "y_percent": True,
        "series": [
            {"name": "by P(call)", "x": rates.tolist(), "y": accuracies.tolist(), "style": "line"},
            {"name": "random", "x": [0, 1], "y": ends, "style": "reference"},
            {"name": "never", "x": [0], "y": ends[:1], "style": "points"},
            {"name": "always", "x": [1], "y": ends[1:], "style": "points"},
            {"name": "θ from dev", "x": [called.mean().item()], "y": [chosen], "style": "cross"},
        ],
    }
