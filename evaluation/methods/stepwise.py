"""A scaffold that breaks a question about motion into single Euler steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

from evaluation.asking import AsksTextModel, final_text
from evaluation.kinds import Subject, require
from evaluation.methods.lora import ChoosesWeights
from evaluation.methods.step_notations import MAX_LENGTH, MAX_MASS, NOTATIONS, Notation, Working
from evaluation.protocols import Example, Files, Prompt, Reply, TextModel
from simulators.extras import HasMotion, Track
from simulators.kinds import Ability, advanced
from simulators.worlds import Question, QuestionWorld, World

_REPLY_TOKENS = 80


class Stepwise(ChoosesWeights):
    """Asks the model for one object, axis and time step at a time, and feeds its answers back."""

    kind: Literal["stepwise"] = "stepwise"
    title = "Stepwise"
    caveat = "scaffolded: shows what structure buys"
    scaffolded = True
    needs = ChoosesWeights.needs | {Ability.MOTION}

    working: Working = "plain"
    """How a step is written: in ordinary decimals, or in `columns`, lowest digit first.
    `logarithms` is `columns` with a more exact division, which takes longer to learn.
    """
    random_units: bool = advanced(False)
    """Write each training step in a random unit of length, to fill the harness's whole range."""

    def training_examples(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        """Returns one random step of each track, so that no two examples repeat a division."""
        training_examples, notation = [], NOTATIONS[self.working]
        for question in questions:
            random = Random(question.id)
            for track in require(world, HasMotion).tracks(question):
                for _ in range(random.randrange(track.steps)):
                    track = _euler_step(track)
                if self.random_units:
                    track = _scaled(track, 10 ** random.random())
                shown, _ = rescaled(track, notation)
                example = Example(notation.query(shown), notation.worked_step(shown))
                training_examples.append(example)
        return training_examples

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> "Harness":
        model = require(subject.model, TextModel)
        return Harness(model, require(world, QuestionWorld), NOTATIONS[self.working])


def _euler_step(track: Track) -> Track:
    """Advances a track by one step, to make training examples. Testing never calls it."""
    velocity = track.velocity + track.force / track.mass * track.dt
    return replace(track, position=track.position + track.velocity * track.dt, velocity=velocity)


def _scaled(track: Track, factor: float) -> Track:
    position, velocity, force = (factor * v for v in (track.position, track.velocity, track.force))
    return replace(track, position=position, velocity=velocity, force=force)


def rescaled(track: Track, notation: Notation) -> tuple[Track, float]:
    """Returns the track as it is printed, in units that are powers of ten, and the length unit."""

    def unit(value: float, largest: float) -> float:
        return 10.0 ** math.ceil(math.log10(value / largest)) if value else 1.0

    mass = unit(track.mass, MAX_MASS)
    length = unit(max(map(abs, (track.position, track.velocity, track.force / mass))), MAX_LENGTH)
    in_units = replace(
        track,
        mass=track.mass / mass,
        force=track.force / mass / length,
        position=track.position / length,
        velocity=track.velocity / length,
    )
    return notation.rounded(in_units), length


@dataclass
class _Progress:
    """The progress of one track, whose `steps` count down. It is None after an unreadable reply."""

    track: Track | None
    transcript: list[str]
    cut_off: bool = False
    last_prompt: str = ""
    """Exactly what the model read for the latest step."""


@dataclass(frozen=True)
class Harness(AsksTextModel):
    """Answers by rescaling each track, asking the model for each step and parsing its reply.

    The model does all of the dynamics, and is told nothing about collisions.
    """

    model: TextModel
    world: QuestionWorld
    notation: Notation = NOTATIONS["plain"]

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        motion, query = require(self.world, HasMotion), self.notation.query
        items = [[_Progress(track, []) for track in motion.tracks(q)] for q in questions]
        while unfinished := [
            (p, p.track) for item in items for p in item if p.track and p.track.steps
        ]:
            views = [rescaled(track, self.notation) for _, track in unfinished]
            replies = self.model.generate(
                [Prompt(query(shown), _REPLY_TOKENS) for shown, _ in views]
            )
            for (progress, track), (shown, length), reply in zip(
                unfinished, views, replies, strict=True
            ):
                scale = "" if length == 1 else f"[unit {length:g} m] "
                progress.transcript.append(f"{scale}{query(shown)} → {reply.text}")
                state = self.notation.read(final_text(reply), track.dt)
                progress.last_prompt = reply.prompt
                progress.track = None
                progress.cut_off = reply.cut_off
                if state and not reply.cut_off:
                    position, velocity = (value * length for value in state)
                    progress.track = replace(
                        track, position=position, velocity=velocity, steps=track.steps - 1
                    )
        return list(map(self._reply, questions, items))

    def _reply(self, question: Question, item: Sequence[_Progress]) -> Reply:
        text = "\n\n".join("\n".join(progress.transcript) for progress in item)
        ends = [progress.track for progress in item if progress.track]
        # The model never reads the question itself, so the item also shows one of its real prompts.
        data = {"last_prompt": item[-1].last_prompt} if item else {}
        reply = Reply(text, question.prompt, data=data)
        if any(progress.cut_off for progress in item):
            return replace(reply, cut_off=True)
        if not item or len(ends) < len(item):
            return replace(reply, failure="unreadable" if item else "unanswered")
        answer = self.world.write(require(self.world, HasMotion).state_answer(question, ends))
        return replace(reply, text=f"{text}\n\n{answer}", answer=answer)
