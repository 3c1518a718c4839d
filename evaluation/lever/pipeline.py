"""The pipeline method: a language model writes a feature function for logistic regression."""

import json
import re
import textwrap
from typing import Literal

import numpy as np
from pydantic import Field

from evaluation.asking import final_text
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.lever import learners
from evaluation.lever.estimators import DESCRIPTION, Estimates, Estimator
from evaluation.methods import sandbox
from evaluation.protocols import Array, Files, Prompt, TextModel, Workspace
from simulators.kinds import Ability, advanced
from simulators.lever.world import LEFT, RIGHT, Lever
from simulators.worlds import World

_PROGRAM, _FILE = "program", "program.json"
_PROGRAM_TOKENS = 1000
_HINTS = {
    1: "",
    2: " Some of what decides the balance may be hidden.",
    3: " The last object's distance is hidden.",
}
_FENCED = re.compile(r"```[\w ]*\n(.*?)(?:```|\Z)", re.DOTALL)


class Pipeline(Method):
    """The model writes a function that computes features, and logistic regression is fitted on
    them.
    """

    kind: Literal["pipeline"] = "pipeline"
    title = "Pipeline"
    caveat = "a program and logistic regression"
    scaffolded = True
    needs = frozenset({Ability.LEVER, Ability.TEXT})

    hint: int = Field(1, ge=1, le=3)
    """What the prompt reveals. 1: only that this is a lever. 2: that something may be hidden. 3:
    that the last object's distance is hidden.
    """
    samples: int = Field(100, ge=2, le=10_000)
    """The number of observed levers on which the regression is fitted."""
    shown: int = advanced(10, ge=1, le=200)
    """How many of the observed levers the prompt shows."""

    def label(self) -> str:
        return f"{self.title} with hint {self.hint}"

    def _prompt(self, world: Lever, seed: int) -> str:
        inputs, left = world.samples(world.training_split(seed), min(self.shown, self.samples))
        examples = zip(world.rows(inputs), left, strict=True)
        return "\n".join(
            [
                DESCRIPTION + _HINTS[self.hint],
                *(
                    f"{json.dumps(row)} -> balance: {LEFT if tips else RIGHT}"
                    for row, tips in examples
                ),
                "Write a Python function `features(row)` that takes such a dict, without the "
                "balance, and returns a list of numbers. Logistic regression will be fitted on "
                f"them, with {self.samples} rows, to give the probability of L.",
                sandbox.LANGUAGE,
                "Reply with the function in one block of code.",
            ]
        )

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        if workspace.kept(_PROGRAM):
            return
        prompt = Prompt(self._prompt(require(world, Lever), seed), _PROGRAM_TOKENS)
        [reply] = require(subject.model, TextModel).generate([prompt])
        program = {"code": code_in(final_text(reply)), "whole_prompt": reply.prompt}
        if reply.cut_off:
            program["cut_off"] = "The reply reached its token limit. Raise max_new_tokens."
        with workspace.keep(_PROGRAM) as folder:
            (folder / _FILE).write_text(json.dumps(program))

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> Estimator:
        lever = require(world, Lever)
        program = json.loads((kept_folder(files, _PROGRAM) / _FILE).read_text())
        train_inputs, left = lever.samples(lever.training_split(seed), self.samples)

        def estimate(inputs: Array) -> Estimates:
            try:
                features = sandbox.features(
                    program["code"], lever.rows(np.concatenate((train_inputs, inputs)))
                )
            except sandbox.ProgramFailure as error:
                details = {"error": str(error)} | program
                return Estimates(np.full(len(inputs), np.nan), [details] * len(inputs))
            probabilities = learners.logistic_regression(features[: len(train_inputs)], left)(
                features[len(train_inputs) :]
            )
            return Estimates(probabilities, [program] * len(inputs))

        return Estimator(estimate)


def code_in(text: str) -> str:
    """Returns the last code block of a reply that defines `features`, or else its first block.

    A reply without code blocks is taken whole.
    """
    blocks: list[str] = _FENCED.findall(text.replace("\r\n", "\n")) or [text]
    return textwrap.dedent([blocks[0], *(block for block in blocks if "def features" in block)][-1])
