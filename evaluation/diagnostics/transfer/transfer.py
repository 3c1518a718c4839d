from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import statistics, ties
from evaluation.diagnostics.sequences.base import log
from evaluation.diagnostics.split_based import SplitName
from evaluation.diagnostics.transfer.fine_tuning import ConstantLearner, FineTuning, learn
from evaluation.kinds import Subject, require
from evaluation.protocols import Array
from evaluation.results import Figure, Metric, MetricInfo, Report, UnitResult
from simulators.kinds import Ability, Several, UserError, advanced
from simulators.prefix_sets import HasTransferTasks, LabelledPrefixes
from simulators.worlds import Json, World

_CHECKS = 5
_PREFIXES_AT_ONCE = 4096
_WHOLE = ("exact_board", "exact_legal_set")


class Transfer(FineTuning):
    """Fine-tunes on real functions of the state, such as who leads or an orbit's energy."""

    kind: Literal["transfer"] = "transfer"
    title = "Transfer"
    card_settings: ClassVar[Mapping[str, Json]] = {"steps": 100}
    needs = FineTuning.needs | {Ability.TRANSFER}
    scorer_version = 2
    references = ("constant",)
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        **{
            f"{task}_{name}": MetricInfo(
                f"{task.capitalize()}: {title}", share=share, against="ib_ratio"
            )
            for task in ("majority", "balance", "edges", "board")
            for name, title, share in (("accuracy", "accuracy", True), ("nll", "NLL", False))
        },
        "exact_board": MetricInfo("Exact boards", share=True),
        "exact_legal_set": MetricInfo("Exact sets of legal moves", share=True),
        "energy_r2": MetricInfo("Energy: R²"),
        "angular_momentum_r2": MetricInfo("Angular momentum: R²"),
        "state_r2": MetricInfo("State: R²"),
    }

    n: int = Field(200, ge=2, le=5000)
    """Held-out sequences, of which every prefix is scored."""
    tasks: Several[SplitName] = Field((), max_length=10, examples=["majority, board"])
    """Of `majority`, `balance`, `edges`, `board`; or `energy`, `angular_momentum`. Usually all."""
    steps: int = Field(300, ge=1, le=1_000_000)
    """Optimiser steps for each task. The paper has 5,000, and 10,000 for the board."""
    batch_size: int = advanced(16, ge=1, le=4096)
    """Sequences in a step."""
    samples: int = advanced(4000, ge=1, le=50_000)
    """Training sequences."""

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        tasks = tuple(require(world, HasTransferTasks).transfer_tasks())
        return [
            n for n in cls.measures if n.startswith(tasks) or (n in _WHOLE and "board" in tasks)
        ]

    def check(self, world: World) -> None:
        known = require(world, HasTransferTasks).transfer_tasks()
        if unknown := [task for task in self.tasks if task not in known]:
            raise UserError(f"tasks: no task {unknown[0]!r} here; choose from {', '.join(known)}")

    def _tasks(self, world: World) -> dict[str, int]:
        known = require(world, HasTransferTasks).transfer_tasks()
        return {task: classes for task, classes in known.items() if task in (self.tasks or known)}

    def units(self, world: World, subject: Subject) -> list[str]:
        return list(self._tasks(world))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        source = require(world, HasTransferTasks)
        for name in units:
            classes, checks = self._tasks(world)[name], min(_CHECKS, self.steps)
            taught = source.transfer_set(name, "train", self.samples)
            test = source.transfer_set(name, "id", self.n)
            if not classes:
                scale = statistics.standardiser(taught.labels)
                taught, test = _scaled(taught, scale), _scaled(test, scale)
            task = self.task(taught, classes, seed, checks)
            learned = learn(subject, world, task, [test.prefixes])
            by_check = [_totals(test, outputs) for [outputs] in learned]
            yield UnitResult({name: {"checks": by_check}}, [])

    def reference_models(self, world: World) -> dict[str, object]:
        return {"constant": ConstantLearner()}

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        metrics: list[Metric] = []
        series = []
        for name, classes in self._tasks(world).items():
            if not (outcome := units.get(name)):
                continue
            checks = [_metrics(name, classes, rows) for rows in outcome["checks"]]
            metrics += checks[-1]
            steps = [-(-self.steps * done // len(checks)) for done in range(1, len(checks) + 1)]
            series += [
                statistics.series(self.measures[own[0].name].title, steps, own)
                for own in zip(*checks, strict=True)
                if not own[0].name.endswith("_nll")
            ]
        figure: Figure = {
            "title": "Held-out scores during each fine-tune",
            "caption": "The metrics are those of the last step; none is chosen by these curves.",
            "x_title": "step",
            "series": series,
        }
        return Report(metrics, {"curves": figure})


def _scaled(examples: LabelledPrefixes, scale: Callable[[Array], Array]) -> LabelledPrefixes:
    rule = examples.rule
    scaled_rule = (lambda states: scale(rule(states))) if rule else None
    return replace(examples, labels=scale(examples.labels), rule=scaled_rule)


def _totals(test: LabelledPrefixes, predicted: Array) -> list[list[float]]:
    """For each sequence, sums over its prefixes: of 1, and then of what the metrics need."""
    labels = test.labels
    if predicted.ndim == labels.ndim:
        columns = [((predicted - labels) ** 2).sum(axis=1), *labels.T, (labels**2).sum(axis=1)]
    else:
        columns = _class_scores(test, predicted)
    sizes = np.array(list(map(len, test.prefixes.lengths)))
    rows = np.column_stack([np.ones(len(labels)), *columns])
    totals: list[list[float]] = np.add.reduceat(rows, sizes.cumsum() - sizes).round(6).tolist()
    return totals


def _class_scores(test: LabelledPrefixes, predicted: Array) -> list[Array]:
    """Returns the accuracy and NLL at each prefix, and then the two scores of a whole board."""
    random, blocks, guesses = np.random.default_rng(0), [], []
    for start in range(0, len(predicted), _PREFIXES_AT_ONCE):
        labels, scores = (a[start : start + _PREFIXES_AT_ONCE] for a in (test.labels, predicted))
        given = np.take_along_axis(scores, labels[..., None], -1)
        hits = ties.expected_hits(scores, labels)
        blocks.append([hits.mean(axis=1), -log(given).mean(axis=(1, 2)), hits.prod(axis=1)])
        if test.same_moves:
            # The legal moves of a tied board have no simple expectation, so its ties are drawn.
            guesses.append(ties.random_argmaxes(scores, random).astype(np.int16))
    accuracy, nll, exact = np.concatenate(blocks, axis=1)
    if not test.same_moves:
        return [accuracy, nll]
    return [accuracy, nll, exact, test.same_moves(np.concatenate(guesses))]


def _metrics(task: str, classes: int, totals: Json) -> list[Metric]:
    rows, why = np.array(totals, float), "the model's output is not finite"
    if not classes:
        counts, errors, sums, squares = rows[:, 0], rows[:, 1], rows[:, 2:-1], rows[:, -1]
        centre = sums.sum(axis=0) / counts.sum()
        spreads = squares - 2 * sums @ centre + counts * (centre @ centre)
        return [statistics.r_squared_metric(f"{task}_r2", "id", np.c_[errors, spreads], why)]
    names = [f"{task}_accuracy", f"{task}_nll", *_WHOLE][: rows.shape[1] - 1]
    return [
        statistics.of_totals(name, "id", rows[:, [column, 0]], if_undefined=why, share=column != 2)
        for column, name in enumerate(names, 1)
    ]
