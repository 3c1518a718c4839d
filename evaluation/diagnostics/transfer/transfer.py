"""The transfer test: how well a model learns a world's tasks, which are functions of the state."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, cast

import numpy as np
from pydantic import Field

from evaluation import statistics, ties
from evaluation.diagnostics.sequences.base import log
from evaluation.diagnostics.transfer.fine_tuning import ConstantLearner, FineTuning, learn
from evaluation.diagnostics.transfer.state_items import (
    RIGHT_MOVES,
    WRONG_MOVES,
    StateExamples,
    most_striking,
)
from evaluation.kinds import Subject, require
from evaluation.protocols import Array
from evaluation.results import Figure, Item, Metric, MetricInfo, Report, UnitResult
from evaluation.split_based import SplitName
from simulators.kinds import Ability, Several, UserError, advanced
from simulators.prefix_sets import (
    HasTransferTasks,
    LabelledPrefixes,
    PrefixSet,
    TransferTask,
    UndefinedTask,
)
from simulators.token_tasks import DEFAULT_TASKS
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json, World

_EVALUATIONS = 5
_OUTPUTS_AT_ONCE = 2**20
_PREFIXES_AT_ONCE = 2**14
_WRONG_STATE = "wrong state"
_NOT_FINITE = "the model's output is not finite"
_EXACT = (
    "The share of held-out prefixes for which the fine-tuned model predicts the whole {}",
    "The share of held-out prefixes whose predicted {} has exactly the true legal moves",
)


def task_measures(tasks: Mapping[str, TransferTask]) -> dict[str, MetricInfo]:
    """Returns the metrics of the tasks that a world declares, in the order of their totals."""
    measures = {}
    for name, task in tasks.items():
        if task.numeric:
            measures[f"{name}_r2"] = MetricInfo(
                f"{task.title}: R²",
                "The share of the variance in held-out labels that the model explains after "
                f"fine-tuning on the task “{task.title}”",
                better="high",
            )
            continue
        measures |= {
            f"{name}_accuracy": MetricInfo(
                f"{task.title}: accuracy",
                "The share of held-out labels that the model gets right after fine-tuning on the "
                f"task “{task.title}”",
                better="high",
                share=True,
                against="ib_ratio",
            ),
            f"{name}_nll": MetricInfo(
                f"{task.title}: NLL",
                "The mean negative log-likelihood of held-out labels after fine-tuning on the "
                f"task “{task.title}”",
                better="low",
                against="ib_ratio",
            ),
        }
        measures |= {
            key: MetricInfo(title, meaning.format(task.title.lower()), better="high", share=True)
            for (key, title), meaning in zip(task.exact_metrics.items(), _EXACT, strict=False)
        }
    return measures


class Transfer(FineTuning):
    """Fine-tunes on meaningful functions of the state, such as who leads or an orbit's energy."""

    kind: Literal["transfer"] = "transfer"
    title = "Transfer"
    card_settings: ClassVar[Mapping[str, Json]] = {"steps": 100}
    trivial_controls: ClassVar[Mapping[str, str]] = {"constant": "A constant prediction gives"}
    needs = FineTuning.needs | {Ability.TRANSFER}
    scorer_version = 2
    references = ("constant",)
    featured = (_WRONG_STATE,)
    paired = False
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The fine-tuned model predicts the whole state correctly.",
        RIGHT_MOVES: "The predicted state is wrong, although it has exactly the true legal moves.",
        WRONG_MOVES: "The predicted state is wrong, and so are its legal moves.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = task_measures(DEFAULT_TASKS)

    n: int = Field(200, ge=2, le=5000)
    """The number of held-out sequences. Every prefix of each is scored."""
    tasks: Several[SplitName] = Field((), max_length=10, examples=["true_state", "majority, board"])
    """The names of the world's tasks to run, which also begin their metrics' names. By default,
    all of them.
    """
    steps: int = Field(300, ge=1, le=1_000_000)
    """Optimiser steps for each task. Vafa et al. (2025) use 5,000, and 10,000 for the board."""
    batch_size: int = advanced(16, ge=1, le=4096)
    """The number of sequences in one step."""
    samples: int = advanced(4000, ge=1, le=50_000)
    """The number of training sequences."""

    @classmethod
    def measures_declared_by(cls, world: type[World]) -> Mapping[str, MetricInfo]:
        return task_measures(getattr(world, "transfer_tasks", {}))

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        return list(cls.measures_declared_by(type(world)))

    def check(self, world: World) -> None:
        known = require(world, HasTransferTasks).transfer_tasks
        if unknown := [task for task in self.tasks if task not in known]:
            raise UserError(f"tasks: no task {unknown[0]!r} here; choose from {', '.join(known)}")

    def item_id_prefix(self, metric: str) -> str:
        """An item's id begins with its task. The names of exact metrics do not, so they get all."""
        task, _, score = metric.rpartition("_")
        return f"{task}-" if score in ("accuracy", "nll", "r2") else ""

    def _tasks(self, world: World) -> dict[str, TransferTask]:
        known = require(world, HasTransferTasks).transfer_tasks
        return {name: task for name, task in known.items() if name in (self.tasks or known)}

    def units(self, world: World, subject: Subject) -> list[str]:
        return list(self._tasks(world))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        for name in units:
            try:
                checks, items = self._fine_tune(world, subject, name, seed)
            except UndefinedTask as reason:
                yield UnitResult({name: {"undefined": str(reason)}}, [])
            else:
                example = {"example": data} if (data := most_striking(items)) else {}
                yield UnitResult({name: {"checks": checks} | example}, items)

    def _fine_tune(
        self, world: World, subject: Subject, name: str, seed: int
    ) -> tuple[list[Json], list[Item]]:
        """Fine-tunes on one task, and returns each test sequence's totals at each evaluation.

        If the labels are whole states, it also returns examples of the last evaluation.
        """
        source = require(world, HasTransferTasks)
        examples = source.transfer_set(name, "train", self.samples)
        test, classes = source.transfer_set(name, "id", self.n), examples.classes
        if not classes:
            scale = statistics.standardiser(examples.labels)
            examples, test = _scaled(examples, scale), _scaled(test, scale)
            if not examples.labels.any():
                raise UndefinedTask("every training prefix has the same label")
        outputs_per_prefix = test.labels.shape[1] * max(classes, 1)
        size = min(_OUTPUTS_AT_ONCE // outputs_per_prefix, _PREFIXES_AT_ONCE)
        blocks = list(test.prefixes.blocks(size))
        kept = StateExamples()

        def totals(predictions: Iterable[Array]) -> list[Array]:
            nonlocal kept
            kept = StateExamples()
            random, cases = np.random.default_rng(0), zip(blocks, predictions, strict=True)
            return [_totals(test, *block, predicted, random, kept) for block, predicted in cases]

        # Scoring each block as it is predicted keeps the memory flat as n grows.
        task = replace(
            self.task(examples, classes, seed, min(_EVALUATIONS, self.steps)),
            reduce_predictions=totals,
        )
        evaluations = learn(subject, world, task, [prefixes for _, prefixes in blocks])
        items = kept.items(world, name) if isinstance(world, TokenWorld) else []
        return [np.concatenate(by_block).tolist() for by_block in evaluations], items

    def reference_models(self, world: World) -> dict[str, object]:
        return {"constant": ConstantLearner()}

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        metrics: list[Metric] = []
        series, figures = [], dict[str, Figure]()
        for name, task in self._tasks(world).items():
            if not (outcome := units.get(name)):
                continue
            measures = task_measures({name: task})
            if note := outcome.get("undefined"):
                metrics += [Metric(key, "id", None, None, None, 0, note=note) for key in measures]
                continue
            if example := outcome.get("example"):
                sketch = world.sketch(example["given"], example["prediction"])
                title = f"A wrong {task.title.lower()} whose legal moves are right"
                figures[_WRONG_STATE] = cast(Figure, {**(sketch or {}), "title": title})
            evaluations = [_metrics(task, measures, rows) for rows in outcome["checks"]]
            metrics += evaluations[-1]
            steps = [
                -(-self.steps * done // len(evaluations)) for done in range(1, len(evaluations) + 1)
            ]
            series += [
                statistics.series(measures[curve[0].name].title, steps, curve)
                for curve in zip(*evaluations, strict=True)
                if not curve[0].name.endswith("_nll")
            ]
        figure: Figure = {
            "title": "Held-out scores during each fine-tune",
            "caption": "The metrics are those of the last step; none is chosen by these curves.",
            "x_title": "step",
            "series": series,
        }
        return Report(metrics, ({"curves": figure} if series else {}) | figures)


def _scaled(examples: LabelledPrefixes, scale: Callable[[Array], Array]) -> LabelledPrefixes:
    """Returns the examples with their labels, and the rule that gives those, rescaled."""
    rule = examples.rule
    scaled_rule = (lambda states: scale(rule(states))) if rule else None
    return replace(examples, labels=scale(examples.labels), rule=scaled_rule)


def _totals(
    test: LabelledPrefixes,
    rows: slice,
    block: PrefixSet,
    predicted: Array,
    random: np.random.Generator,
    examples: StateExamples,
) -> Array:
    """Returns sums over the prefixes of each sequence in a block, as `[sequence, column]`.

    The first column counts the prefixes. For classes, the next are the accuracy and the negative
    log-likelihood, and then any exact matches of the board and of its legal moves. For numbers,
    they are the squared error, the label's parts and the squared label.
    """
    labels = test.labels[rows]
    if test.classes:
        true_class_probabilities = np.take_along_axis(predicted, labels[..., None], -1)
        hits = ties.expected_hits(predicted, labels)
        columns = [hits.mean(axis=1), -log(true_class_probabilities).mean(axis=(1, 2))]
        if test.same_moves:
            # The legal moves of a tied board have no simple expectation, so its ties are drawn.
            guesses = ties.random_argmaxes(predicted, random)
            columns += [hits.prod(axis=1), test.same_moves(guesses, rows)]
            examples.add(block, labels, guesses, columns[-1])
    else:
        columns = [((predicted - labels) ** 2).sum(axis=1), *labels.T, (labels**2).sum(axis=1)]
    sizes = np.array(list(map(len, block.lengths)))
    by_prefix = np.column_stack([np.ones(len(labels)), *columns])
    return np.asarray(np.add.reduceat(by_prefix, sizes.cumsum() - sizes).round(6))


def _metrics(task: TransferTask, measures: Mapping[str, MetricInfo], totals: Json) -> list[Metric]:
    """Computes a task's metrics from the rows that `_totals` returned."""
    rows = np.array(totals, float)
    if task.numeric:
        counts, errors, sums, squares = rows[:, 0], rows[:, 1], rows[:, 2:-1], rows[:, -1]
        centre = sums.sum(axis=0) / counts.sum()
        spreads = squares - 2 * sums @ centre + counts * (centre @ centre)
        [name] = measures
        reason = (
            "every test prefix has the same label" if np.isfinite(errors).all() else _NOT_FINITE
        )
        return [statistics.r_squared_metric(name, "id", np.c_[errors, spreads], reason)]
    return [
        statistics.of_totals(
            name, "id", rows[:, [column, 0]], if_undefined=_NOT_FINITE, share=info.share
        )
        for column, (name, info) in enumerate(measures.items(), 1)
    ]
