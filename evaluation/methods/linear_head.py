"""Reads answers from a frozen language model's activations with a linear map."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file, save_file

from evaluation import features
from evaluation.asking import AsksTextModel
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.protocols import Array, Files, Reply, TextModel, Workspace
from evaluation.regression import ridge
from simulators.extras import NumericAnswers
from simulators.kinds import Ability, UserError, advanced
from simulators.worlds import Question, QuestionWorld, World

_HEAD = "head"
_MIN_ITEMS = 5


class LinearHead(Method):
    """Freezes the model, and fits a ridge regression from the prompt's last token to the answer."""

    kind: Literal["linear_head"] = "linear_head"
    title = "Linear head"
    needs = frozenset({Ability.QUESTIONS, Ability.NUMERIC, Ability.INTERNALS})
    trains = True

    samples: int = Field(1000, ge=10, le=20_000)
    """Items of `train` on which the head is fitted."""
    dev_items: int = advanced(150, ge=10, le=2000)
    """Items of `dev` on which the layer and the penalties are chosen."""

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        if workspace.kept(_HEAD):
            return
        source = require(world, QuestionWorld)
        parts = source.questions("train", self.samples), source.questions("dev", self.dev_items)
        train, dev = (features.activations(subject.model, part) for part in parts)
        answers = [[_gold(source, question) for question in part] for part in parts]
        # Not every item asks for every number. Numbers that are asked together share a fit.
        groups = defaultdict(list)
        for slot in sorted({slot for answer in answers[0] for slot in answer}):
            rows = tuple(tuple(i for i, a in enumerate(part) if slot in a) for part in answers)
            if min(map(len, rows)) >= _MIN_ITEMS:
                groups[rows].append(slot)
        if not groups:
            raise UserError("method.samples: too few items ask for the same numbers; use more")
        fits = []
        for rows, slots in groups.items():
            train_targets, dev_targets = (
                np.array([[part[row][slot] for slot in slots] for row in chosen])
                for part, chosen in zip(answers, rows, strict=True)
            )
            fits.append(
                ridge.fit_layers(
                    train[:, rows[0]],
                    train_targets,
                    dev[:, rows[1]],
                    dev_targets,
                    workspace.heartbeat,
                )
            )
        joined = [ridge.join(layer) for layer in zip(*fits, strict=True)]
        layer = ridge.best_layer(joined)
        workspace.note({"head_layer": layer + 1})
        with workspace.keep(_HEAD) as folder:
            weights = np.ascontiguousarray(joined[layer].weights)
            save_file({"weights": weights, "bias": joined[layer].bias}, folder / "head.safetensors")
            outputs = [slot for slots in groups.values() for slot in slots]
            (folder / "head.json").write_text(json.dumps({"layer": layer + 1, "outputs": outputs}))

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> "_Head":
        folder = kept_folder(files, _HEAD)
        tensors = load_file(folder / "head.safetensors")
        return _Head(
            require(subject.model, TextModel),
            require(world, QuestionWorld),
            tensors["weights"],
            tensors["bias"],
            **json.loads((folder / "head.json").read_text()),
        )


def _gold(world: QuestionWorld, question: Question) -> dict[str, float]:
    """Returns the numbers of the correct answer, by the name of each one's slot."""
    numeric = require(world, NumericAnswers)
    return dict(zip(numeric.slots(question), numeric.numbers(world.solve(question)), strict=True))


@dataclass(frozen=True, eq=False)
class _Head(AsksTextModel):
    """Answers with the fitted linear head. Its `layer` is counted from 1."""

    model: TextModel
    world: QuestionWorld
    weights: Array
    bias: Array
    layer: int
    outputs: list[str]

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        numeric = require(self.world, NumericAnswers)
        rows = (
            features.activations(self.model, questions)[self.layer - 1] @ self.weights + self.bias
        )
        replies = []
        for question, row in zip(questions, rows.tolist(), strict=True):
            known, slots = dict(zip(self.outputs, row, strict=True)), numeric.slots(question)
            text = ""  # the head has no output for a number that training never asked for
            if known.keys() >= set(slots):
                text = self.world.write(numeric.assemble(question, [known[s] for s in slots]))
            replies.append(Reply(text, self.as_read(question.prompt)))
        return replies
