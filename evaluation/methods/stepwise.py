"""A scaffold that breaks a question about motion into single Euler steps."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

from evaluation.asking import AsksTextModel, final_text
from evaluation.kinds import Subject, require
from evaluation.methods.lora import ChoosesWeights
from evaluation.protocols import Example, Files, Prompt, Reply, TextModel
from simulators.extras import HasMotion, Track
from simulators.kinds import Ability, advanced
from simulators.reading import plain
from simulators.worlds import Question, QuestionWorld, World

_MAX_LENGTH, _MAX_MASS = 25, 5
_REPLY_TOKENS = 80
_RESULT = re.compile(r"\b([vx])=([-+])\([^()]*=(\d{1,6}(?:\.\d{1,9})?)\)")


class Stepwise(ChoosesWeights):
    """Asks the model for one object, axis and time step at a time, and feeds its answers back."""

    kind: Literal["stepwise"] = "stepwise"
    title = "Stepwise"
    caveat = "scaffolded: shows what structure buys"
    scaffolded = True
    needs = ChoosesWeights.needs | {Ability.MOTION}

    random_units: bool = advanced(False)
    """Write each training step in a random unit of length, to fill the harness's whole range."""

    def training_examples(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        """Returns one random step of each track, so that no two examples repeat a division."""
        training_examples = []
        for question in questions:
            random = Random(question.id)
            for track in require(world, HasMotion).tracks(question):
                for _ in range(random.randrange(track.steps)):
                    track = _euler_step(track)
                if self.random_units:
                    track = _scaled(track, 10 ** random.random())
                shown, _ = rescaled(track)
                training_examples.append(Example(query(shown), worked_step(shown)))
        return training_examples

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> "Harness":
        return Harness(require(subject.model, TextModel), require(world, QuestionWorld))


def _euler_step(track: Track) -> Track:
    """Advances a track by one step, to make training examples. Testing never calls it."""
    velocity = track.velocity + track.force / track.mass * track.dt
    return replace(track, position=track.position + track.velocity * track.dt, velocity=velocity)


def _scaled(track: Track, factor: float) -> Track:
    position, velocity, force = (factor * v for v in (track.position, track.velocity, track.force))
    return replace(track, position=position, velocity=velocity, force=force)


def rescaled(track: Track) -> tuple[Track, float]:
    """Returns the track as it is printed, in units that are powers of ten, and the length unit."""

    def unit(value: float, largest: float) -> float:
        return 10.0 ** math.ceil(math.log10(value / largest)) if value else 1.0

    mass = unit(track.mass, _MAX_MASS)
    length = unit(max(map(abs, (track.position, track.velocity, track.force / mass))), _MAX_LENGTH)
    return replace(
        track,
        mass=round(track.mass / mass, 2),
        force=round(track.force / mass / length, 1) + 0.0,
        position=round(track.position / length, 2) + 0.0,
        velocity=round(track.velocity / length, 2) + 0.0,
    ), length


def query(track: Track) -> str:
    """Returns the prompt that asks for one step of a track."""
    return (
        f"dt={track.dt:g} x={track.position:+.2f} v={track.velocity:+.2f} "
        f"F={track.force:+.1f} m={track.mass:.2f}"
    )


def worked_step(track: Track) -> str:
    """Returns the correct reply to `query`, with its arithmetic written out."""
    acceleration = round(track.force / track.mass, 1) + 0.0
    velocity = _sum(track.velocity, round(acceleration * track.dt, 2))
    position = _sum(track.position, round(track.velocity * track.dt, 2))
    return f"{track.force:+.1f}/{track.mass:.2f}={acceleration:+.1f} v={velocity} x={position}"


def _sum(first: float, second: float) -> str:
    """Writes a sum as a sign and then a sum or difference of magnitudes, as is usual in text."""
    large, small = sorted((first, second), key=abs, reverse=True)
    sign, operation = "-" if large < 0 else "+", "-" if large * small < 0 else "+"
    return f"{sign}({abs(large):.2f}{operation}{abs(small):.2f}={abs(large + small):.2f})"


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

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        motion = require(self.world, HasMotion)
        items = [[_Progress(track, []) for track in motion.tracks(q)] for q in questions]
        while unfinished := [
            (p, p.track) for item in items for p in item if p.track and p.track.steps
        ]:
            views = [rescaled(track) for _, track in unfinished]
            replies = self.model.generate(
                [Prompt(query(shown), _REPLY_TOKENS) for shown, _ in views]
            )
            for (progress, track), (shown, length), reply in zip(
                unfinished, views, replies, strict=True
            ):
                scale = "" if length == 1 else f"[unit {length:g} m] "
                progress.transcript.append(f"{scale}{query(shown)} → {reply.text}")
                results = _RESULT.findall(plain(final_text(reply)))
                state = {name: float(sign + size) * length for name, sign, size in results}
                progress.last_prompt = reply.prompt
                progress.track = None
                progress.cut_off = reply.cut_off
                if len(state) == 2 and not reply.cut_off:
                    progress.track = replace(
                        track, position=state["x"], velocity=state["v"], steps=track.steps - 1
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
