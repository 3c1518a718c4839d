"""Edits a language model's weights directly, without gradient steps."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import features
from evaluation.asking import PromptedAnswerer, solved_examples
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.protocols import Answerer, Array, Files, OpenModel, Workspace
from evaluation.results import Metric, MetricInfo, Report
from evaluation.statistics import standardiser
from simulators.kinds import Ability, Several, UserError, advanced
from simulators.worlds import QuestionWorld, World

_EDIT, _RANDOM_EDIT = "edit", "control-edit"


class KernelEdit(Method):
    """Scales the columns of each MLP's down projection whose neurons track derived quantities."""

    kind: Literal["kernel_edit"] = "kernel_edit"
    title = "Kernel edit"
    needs = frozenset({Ability.QUESTIONS, Ability.QUANTITIES, Ability.INTERNALS})
    trains = True
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "entries_changed": MetricInfo(
            "Entries changed", "The number of weights that the edit changed"
        ),
        "max_change": MetricInfo(
            "Largest |Δ|", "The largest amount by which the edit changed a weight"
        ),
    }

    columns: int = Field(36, ge=1, le=100_000)
    """Columns to scale in each layer."""
    scales: Several[Annotated[float, Field(ge=-100, le=100)]] = advanced(
        (0.5, 0.8, 1.25, 2.0), min_length=1, max_length=50
    )
    """Scale factors to try. The one with the lowest loss on the answers of `dev` is kept."""
    max_change: float | None = advanced(None, gt=0, le=1e6)
    """The most by which any weight may change. Larger changes are clipped, in the control too.
    PhiLLM's largest was 0.0027. By default there is no bound.
    """
    samples: int = advanced(300, ge=10, le=20_000)
    """Items of `train` on which neurons are correlated with the derived quantities."""
    dev_items: int = advanced(32, ge=1, le=2000)
    """Items of `dev` on which the scales are compared."""

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        if any(isinstance(method, KernelEdit) for method in earlier):
            raise UserError("kind: this model has been edited already; start from the run before")

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        if workspace.kept(_EDIT):
            return
        source, model = require(world, QuestionWorld), require(subject.model, OpenModel)
        questions, facts = features.questions_with_quantities(world, "train", self.samples)
        neurons = features.activations(model, questions, "neurons")
        layers, _, width = neurons.shape
        if self.columns > width:
            raise UserError(f"method.columns: this model's layers have only {width} neurons")
        chosen = best_trackers(neurons, features.derived_quantities(facts), self.columns)
        dev = solved_examples(source, source.questions("dev", self.dev_items))
        edited = partial(model.with_scaled_neurons, max_change=self.max_change)
        losses = {scale: edited(chosen, scale).loss(dev) for scale in self.scales}
        workspace.log(f"Dev loss: {model.loss(dev):.4f} unedited; by scale {json.dumps(losses)}")
        scale = min(losses, key=lambda scale: np.nan_to_num(losses[scale], nan=np.inf))
        workspace.note({"edit_scale": scale})

        random = np.random.default_rng(seed)
        random_columns = [
            random.choice(width, self.columns, replace=False).tolist() for _ in range(layers)
        ]
        with workspace.keep(_RANDOM_EDIT) as folder:
            edited(random_columns, scale).save_edit(folder)
        with workspace.keep(_EDIT) as folder:
            change = edited(chosen, scale).save_edit(folder)
            sizes = {
                "entries_changed": np.count_nonzero(change),
                "max_change": np.abs(change).max(),
            }
            metrics = [
                Metric(name, "weights", float(value), None, None, change.size, note="exact")
                for name, value in sizes.items()
            ]
            workspace.report(self.kind, Report(metrics))

    def restore(self, model: object, files: Files) -> OpenModel:
        return require(model, OpenModel).with_edit(kept_folder(files, _EDIT))

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> PromptedAnswerer:
        return PromptedAnswerer(require(subject.model, OpenModel), require(world, QuestionWorld))

    def controls(self, before: Subject, world: World, files: Files) -> dict[str, Answerer]:
        model, source = require(before.model, OpenModel), require(world, QuestionWorld)
        return {
            "unedited": PromptedAnswerer(model, source),
            "random columns": PromptedAnswerer(
                model.with_edit(kept_folder(files, _RANDOM_EDIT)), source
            ),
        }


def best_trackers(neurons: Array, quantities: Array, count: int) -> list[list[int]]:
    """Returns each layer's neurons that correlate most strongly with any of the quantities.

    `neurons` is `[layer, item, neuron]`, and `quantities` is `[item, quantity]`.
    """
    targets = standardiser(quantities)(quantities)
    strengths = [np.abs(standardiser(layer)(layer).T @ targets).max(axis=1) for layer in neurons]
    return [np.argsort(-strength, kind="stable")[:count].tolist() for strength in strengths]
