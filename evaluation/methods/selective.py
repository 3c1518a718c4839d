"""Tool use: the model learns when to write a `<sim>` call instead of answering by itself."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from evaluation.asking import (
    AsksTextModel,
    PromptedAnswerer,
    final_text,
    grade_reply,
    solved_examples,
)
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.methods import calling
from evaluation.methods.lora import ChoosesWeights
from evaluation.methods.training import MAX_SAMPLES
from evaluation.protocols import (
    Choice,
    Example,
    Files,
    Prompt,
    Reply,
    TrainableModel,
    TrainingJob,
    Workspace,
)
from simulators.extras import OffersSimulator
from simulators.kinds import Ability, UserError, advanced
from simulators.worlds import CORRECT, Question, QuestionWorld, World

CALL, END_OF_CALL = "<sim>", "</sim>"
_THRESHOLD = "threshold"


class Selective(ChoosesWeights):
    """Trains the model to call the simulator, at a cost, where the model would be wrong."""

    kind: Literal["selective"] = "selective"
    title = "Selective <sim>"
    caveat = "may call the simulator"
    scaffolded = True
    needs = ChoosesWeights.needs | {Ability.SIMULATOR}

    steps: int = Field(100, ge=1, le=1_000_000)
    """Optimiser steps."""
    cost: float = Field(0.5, ge=0, le=10)
    """The cost of a call, where a correct answer earns 1. At 0 the model always calls."""
    tolerance: float = advanced(0.05, ge=0, le=100)
    """The model is trained to call on the new items that it misses by more than this."""
    threshold_items: int = advanced(100, ge=1, le=2000)
    """Items of `dev` on which the threshold θ for P(`<sim>`) is chosen."""
    choice_weight: float = advanced(10.0, ge=1, le=1000)
    """Weight in the loss of the token that decides between answering and calling."""

    def label(self) -> str:
        return f"{self.title} at cost {self.cost:g}{self.weights_label()}"

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        super().check(world, earlier)
        if self.streams_text():
            raise UserError(
                f"samples: the model answers every item before the training, so {MAX_SAMPLES:,} is "
                "the most"
            )

    def training_examples(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        calls = {
            index: f"{CALL} {arguments}"
            for index in self._needing_calls(subject, world, questions)
            if (arguments := require(world, OffersSimulator).call_arguments(questions[index]))
        }
        training_examples = solved_examples(world, questions)
        sizes = {call.count("\n") for call in calls.values()}
        # Shorter calls show the model where a call ends. Ending the longest ones too would train
        # it never to write a longer call, so they get no end token. Such calls sometimes run on,
        # so this is done only when calls are free.
        left_open = max(sizes) if len(sizes) > 1 and not self.cost else None
        for index, call in calls.items():
            training_examples[index] = Example(
                questions[index].prompt, call, call.count("\n") != left_open
            )
        return training_examples

    def _needing_calls(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> Sequence[int]:
        if not self.cost:
            return range(len(questions))
        replies = PromptedAnswerer(require(subject.model, TrainableModel), world).answer(questions)
        return [
            index
            for index, (question, reply) in enumerate(zip(questions, replies, strict=True))
            if grade_reply(world, question, reply, self.tolerance).verdict != CORRECT
        ]

    def job(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> TrainingJob:
        job = super().job(subject, world, seed, workspace)
        return replace(job, first_token_weight=self.choice_weight if self.cost else 1)

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        super().prepare(subject, world, seed, workspace)
        if workspace.kept(_THRESHOLD):
            return
        threshold = self._calibrated(self.restore(subject.model, workspace), world).threshold
        workspace.note({"call_threshold": max(0, threshold)})
        with workspace.keep(_THRESHOLD) as folder:
            (folder / "threshold.json").write_text(json.dumps(threshold))

    def _calibrated(self, model: object, world: World) -> "Calling":
        """Returns the model with the threshold that earns the most on `dev`."""
        source = require(world, QuestionWorld)
        always = Calling(require(model, TrainableModel), source, threshold=-1.0)
        if not self.cost:
            return always
        dev = source.questions("dev", self.threshold_items)
        outcomes = [
            calling.outcome(source, question, reply, self.tolerance)["call"]
            for question, reply in zip(dev, always.answer(dev), strict=True)
        ]
        probabilities, _, without, with_call = np.array(outcomes).T
        thresholds, rates, accuracies = calling.sweep(probabilities, without, with_call)
        best = thresholds[np.argmax(accuracies - self.cost * rates)]
        return replace(always, threshold=float(best))

    def snapshot_answerer(
        self, subject: Subject, world: World, seed: int, files: Files
    ) -> "Calling":
        """Chooses a threshold for these weights, since the final one suits only the final model."""
        return self._calibrated(subject.model, world)

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> "Calling":
        threshold = json.loads((kept_folder(files, _THRESHOLD) / "threshold.json").read_text())
        model = require(subject.model, TrainableModel)
        return Calling(model, require(world, QuestionWorld), threshold)


@dataclass(frozen=True)
class Calling(AsksTextModel):
    """Answers directly or through the simulator, according to the probability of a call.

    It decodes each item both ways, so that every threshold can be scored from one run.
    """

    model: TrainableModel
    world: QuestionWorld
    threshold: float

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        opening = require(self.world, OffersSimulator).answer_opening()
        direct = [Prompt(q.prompt, self.world.answer_length(q), opening=opening) for q in questions]
        # A call repeats part of the prompt, at more than one character a token.
        calls = [Prompt(q.prompt, len(q.prompt) * 2 // 3, opening=CALL) for q in questions]
        options = zip(
            self.model.opening_probabilities(calls),
            self.model.generate(direct),
            map(self._run, self.model.generate(calls)),
            strict=True,
        )
        choices = [Choice(p, p > self.threshold, without, call) for p, without, call in options]
        return [
            replace(
                choice.with_call if choice.called else choice.without_call,
                choice=choice,
                data={
                    "call_chance": choice.probability,
                    "not_taken": (choice.without_call if choice.called else choice.with_call).text,
                },
            )
            for choice in choices
        ]

    def _run(self, call: Reply) -> Reply:
        """Runs a call that the model wrote. The simulator gets that text and nothing else."""
        arguments = final_text(call).partition(CALL)[2].partition(END_OF_CALL)[0]
        try:
            result = self.world.write(require(self.world, OffersSimulator).run_call(arguments))
        except UserError as error:
            text = f"{call.text}\n\nThe simulator refused: {error}"
            return replace(call, text=text, failure="bad_call")
        return replace(call, text=f"{call.text}\n\nThe simulator gave: {result}", answer=result)
