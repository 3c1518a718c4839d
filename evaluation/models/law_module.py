"""A fixed network that encodes the law of motion exactly, as an upper bound for point masses."""

from functools import partial
from typing import Literal

import numpy as np
from safetensors.numpy import load_file, save_file

from evaluation.asking import RuleAnswerer
from evaluation.kinds import PlainModelKind, kept_folder, require
from evaluation.protocols import Array, Workspace
from simulators.extras import HasMotion, Track
from simulators.kinds import Ability
from simulators.worlds import Json, Question, QuestionWorld, World

_FOLDER, _FILE = "law-module", "law_module.safetensors"
_INPUTS = ("position", "velocity", "force", "mass", "steps", "dt")
# x_k = x + v k dt + F/m dt² (k² − k) / 2 and v_k = v + F/m k dt, as a sum of six products.
_EXPONENTS = [
    [1, 0, 0, 0, 0, 0],
    [0, 1, 0, 0, 1, 1],
    [0, 0, 1, -1, 2, 2],
    [0, 0, 1, -1, 1, 2],
    [0, 1, 0, 0, 0, 0],
    [0, 0, 1, -1, 1, 1],
]
_COEFFICIENTS = [[1, 1, 0.5, -0.5, 0, 0], [0, 0, 0, 0, 1, 1]]


class LawModule(PlainModelKind):
    """A fixed network that computes the closed-form motion of a scene without collisions."""

    kind: Literal["law_module"] = "law_module"
    title = "Law module"
    caveat = "not a language model, and an upper bound unless shuffled"
    offers = frozenset({Ability.ANSWERS})
    needs = frozenset({Ability.QUESTIONS, Ability.MOTION})

    shuffle: bool = False
    """As a control, permute the entries of each tensor, using the run's seed."""

    def label(self) -> str:
        return f"{self.title} (shuffled)" if self.shuffle else self.title

    def build(self, world: World, seed: int, workspace: Workspace) -> RuleAnswerer:
        tensors = {
            "exponents": np.array(_EXPONENTS, float),
            "coefficients": np.array(_COEFFICIENTS, float),
        }
        if self.shuffle:
            random = np.random.default_rng(seed)
            tensors = {name: random.permuted(tensor) for name, tensor in tensors.items()}
        with workspace.keep(_FOLDER) as folder:
            notes = {"inputs": " ".join(_INPUTS), "outputs": "position velocity"}
            notes["forward"] = "coefficients @ (inputs ** exponents).prod(axis=1)"
            save_file(tensors, folder / _FILE, notes)
        # Load the saved file, so that answers come from exactly what users can download.
        saved = load_file(kept_folder(workspace, _FOLDER) / _FILE)
        return RuleAnswerer(
            require(world, QuestionWorld), partial(_answer, require(world, HasMotion), saved)
        )


def _answer(world: HasMotion, tensors: dict[str, Array], question: Question) -> Json:
    ends = []
    for track in world.tracks(question):
        inputs = np.array([getattr(track, name) for name in _INPUTS])
        with np.errstate(all="ignore"):  # shuffled exponents may divide by zero
            state = tensors["coefficients"] @ (inputs ** tensors["exponents"]).prod(axis=1)
        ends.append(Track(track.mass, track.force, state[0], state[1], track.dt, 0))
    return world.state_answer(question, ends) if ends else None
