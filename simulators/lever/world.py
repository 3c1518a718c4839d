"""The lever world, which poses each lever both as a text question and as a token sequence."""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from simulators.extras import Quantities
from simulators.kinds import Ability, Several, advanced, digest
from simulators.lever.physics import DISTANCES, VALUES, Array, Layout, quantity
from simulators.reading import final_choice
from simulators.token_worlds import TokenSequence
from simulators.worlds import CORRECT, Grade, Json, Question, QuestionWorld, SequenceWorld

LEFT, RIGHT = "L", "R"
MOST_INPUTS = 10_000
GUESSES = {"uniform": 0.5, "always_right": 0.0}

_MOST_OBJECTS, _MAX_HIDDEN_ASSIGNMENTS = 20, 1000
_BLOCK = 1000
_SIDES = {1: LEFT, -1: RIGHT}
_SIDE_NAMES = {LEFT: "L|(?i:left)", RIGHT: "R|(?i:right)"}
_AS_SET = AfterValidator(lambda values: values and tuple(sorted(set(values))))

Share = Annotated[float, Field(ge=0)]
Variable = Annotated[str, Field(max_length=20), AfterValidator(str.lower)]


def likelier_side(probability: float, question: Question) -> str:
    """Returns the likelier side, given the probability of left. The question's id breaks ties."""
    if probability == 0.5:
        return LEFT if int(digest(question.id), 16) < 16**16 / 2 else RIGHT
    return LEFT if probability > 0.5 else RIGHT


@dataclass(frozen=True)
class LikelierSide:
    """Answers a question with the side that a formula finds more likely."""

    probabilities: Callable[[Array], Array]
    """Returns the probability of tipping left for each row of inputs."""

    def __call__(self, question: Question) -> str:
        return likelier_side(self.probabilities(np.array(question.given["inputs"]))[0], question)


class Lever(QuestionWorld, SequenceWorld):
    """Objects on a lever. The last one's distance is hidden, so the outcome is probabilistic."""

    kind: Literal["lever"] = "lever"
    title = "Lever"
    version = 1
    scorer_version = 2
    repeats_are_trials = True  # Each draw has its own hidden distance, and so its own outcome.
    offers = QuestionWorld.offers | {Ability.LEVER, Ability.QUANTITIES}
    baselines: ClassVar[Collection[str]] = {
        "uniform": "finds both sides equally likely",
        "always_right": "is sure that the lever tips right",
    }
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "world-1": {},
        "world-3": {"mean": 3.203192, "density": (1, 2)},
        "random": {"mean": None, "density": None},
    }

    preset: Literal["world-1", "world-3", "random"] = "world-1"
    """`world-1` has 500 inputs and `world-3` 200,000; `random` draws a world from `seed`."""
    objects: int = Field(2, ge=2, le=_MOST_OBJECTS)
    """Objects on the lever."""
    latent: Literal["normal", "categorical"] = "normal"
    """The last distance is Normal(`mean`, 1), or one of 1 to 5 by `weights`."""
    mean: float | None = advanced(2.668088, ge=1, le=5)
    """The mean of the hidden distance, if `latent` is `normal`."""
    weights: Several[Share] | None = advanced(None, min_length=5, max_length=5)
    """The relative weights of the distances 1 to 5, if `latent` is `categorical`. By default they
    are random.
    """
    density: Annotated[Several[int] | None, _AS_SET] = advanced((), examples=["1, 2"])
    """The objects that have a density and a volume."""
    hidden: Annotated[Several[Variable], _AS_SET] = advanced((), max_length=20, examples=["mass1"])
    """Further variables to hide: `mass`, `density`, `volume`, `distance` or `side`, followed by the
    object's number.
    """
    seed: int = advanced(0, ge=0, lt=2**31)
    """The seed from which `mean`, `weights` and `density` are drawn if they are not given."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(1 <= number <= self.objects for number in self.density or ()):
            raise ValueError(f"density: objects are numbered from 1 to {self.objects}")
        if self.weights and (self.latent != "categorical" or not sum(self.weights)):
            raise ValueError("weights: they need `latent: categorical`, and a sum above zero")
        layout = self.layout
        known = [*layout.variables, *(f"mass{n}" for n in layout.dense), f"distance{self.objects}"]
        if unknown := [name for name in self.hidden if name not in known]:
            raise ValueError(
                f"hidden: there is no {unknown[0]}; choose from {', '.join(known):.300}"
            )
        if not layout.visible or layout.combinations(layout.hidden) > _MAX_HIDDEN_ASSIGNMENTS:
            raise ValueError(
                "hidden: something must stay visible, and the hidden values may combine in "
                f"{_MAX_HIDDEN_ASSIGNMENTS:,} ways at most"
            )
        return self

    @cached_property
    def _resolved_parameters(self) -> tuple[float, tuple[float, ...], tuple[int, ...]]:
        """The mean, the weights and the objects with a density, drawn where they are not given."""
        random = np.random.default_rng(self.seed)
        mean, weights = random.uniform(1, 5), random.dirichlet(np.ones(len(DISTANCES)))
        dense = tuple((np.flatnonzero(random.random(self.objects) < 0.5) + 1).tolist())
        weights = np.array(self.weights) / sum(self.weights) if self.weights else weights
        return self.mean or mean, tuple(weights), dense if self.density is None else self.density

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            self.objects,
            self._resolved_parameters[2],
            frozenset(self.hidden),
            self.latent == "normal",
        )

    def true_probabilities(self, inputs: Array) -> Array:
        """Returns the true probability of tipping left for each row of inputs."""
        mean, weights, _ = self._resolved_parameters
        layout = self.layout
        parts = np.array_split(inputs, len(inputs) // _BLOCK + 1)  # to limit memory use
        if layout.is_normal:
            return np.concatenate([layout.normal_probabilities(part, mean) for part in parts])
        return np.concatenate([layout.probabilities_by_distance(part) @ weights for part in parts])

    def samples(self, split: str, count: int) -> tuple[Array, Array]:
        """Returns the first inputs of a split, and whether each lever tipped left."""
        blocks = [_block(self, split, number) for number in range(-(-count // _BLOCK))]
        inputs, outcomes = (np.concatenate(arrays)[:count] for arrays in zip(*blocks, strict=True))
        return inputs, outcomes

    def observe(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Simulates levers and returns their inputs and outcomes.

        It computes torques directly, independently of `true_probabilities`.
        """
        layout, (mean, weights, _) = self.layout, self._resolved_parameters
        values = dict(
            zip(layout.variables, layout.draw(layout.variables, count, random).T, strict=True)
        )
        distance = (
            random.normal(mean, 1, count)
            if layout.is_normal
            else random.choice(DISTANCES, count, p=weights)
        )
        torque, mass, side = layout.balance(values)
        total = torque + side * mass * distance
        outcomes = np.where(total == 0, random.random(count) < 0.5, total > 0)
        return np.array([values[name] for name in layout.visible]).T, outcomes

    def test_inputs(self) -> Array:
        """Returns all inputs in a fixed random order, or a fixed sample if there are too many."""
        return _test_inputs(self.layout)

    def test_splits(self) -> tuple[str, ...]:
        return ("id",)

    def training_split(self, seed: int) -> str:
        """Returns a separate split per seed, so that seeds average over training sets."""
        return f"train/{seed}" if seed else "train"

    def rows(self, inputs: Array) -> list[dict[str, Json]]:
        """Returns each input's values by name, as the prompt prints them."""
        columns = {
            name: [_SIDES[v] for v in values.tolist()]
            if quantity(name) == "side"
            else values.tolist()
            for name, values in self.layout.shown(inputs).items()
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def prompts(self, inputs: Array) -> list[str]:
        rows = self.rows(inputs)
        return [
            "".join(f"{name}: {value}, " for name, value in r.items()) + "balance:" for r in rows
        ]

    def question_at(self, split: str, index: int) -> Question:
        inputs = _block(self, split, index // _BLOCK)[0][[index % _BLOCK]]
        [prompt] = self.prompts(inputs)
        return Question(
            f"L{index}_{digest(split, prompt)}", split, prompt, {"inputs": inputs.tolist()}
        )

    def solve(self, question: Question) -> Json:
        """Returns the side to which this lever tipped, given its hidden distance."""
        index = int(question.id[1:].partition("_")[0])
        return LEFT if _block(self, question.split, index // _BLOCK)[1][index % _BLOCK] else RIGHT

    def guess(self, baseline: str, question: Question) -> Json:
        return self.answer_rule(baseline)(question)

    def answer_rule(self, baseline: str | None) -> LikelierSide:
        """Returns an answering rule. The oracle knows the probabilities but not the distance."""
        if baseline is None:
            return LikelierSide(self.true_probabilities)
        return LikelierSide(lambda inputs: np.full(len(inputs), GUESSES[baseline]))

    def write(self, answer: Json, *, exact: bool = False) -> str:
        return str(answer)

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        if (side := final_choice(text, _SIDE_NAMES)) is None:
            return Grade("unreadable")
        return (
            Grade(CORRECT, 0.0, side)
            if side == self.solve(question)
            else Grade("other", None, side)
        )

    def answer_length(self, question: Question) -> int:
        return 16

    def quantities(self, question: Question) -> Quantities | None:
        """Returns the probe targets, or None if the prompt's hash assigns it to another split.

        The same inputs recur in every split, so a probe would otherwise be tested on its training
        data.
        """
        part = ("train", "train", "dev", "id")[int(digest(question.prompt), 16) % 4]
        if not question.split.startswith(part):
            return None
        shown = self.layout.shown(np.array(question.given["inputs"]))
        stated = {name: float(values[0]) for name, values in shown.items()}
        torque = sum(
            np.prod([stated.get(f"{name}{number}", 0) for name in ("side", "mass", "distance")])
            for number in range(1, self.objects)
        )
        return Quantities(stated, {"visible torque": float(torque)}, list(stated.values()))

    def question_tokens(self, questions: Sequence[Question]) -> list[TokenSequence]:
        return self.token_sequences(
            np.concatenate([question.given["inputs"] for question in questions])
        )

    def training_length(self) -> int:
        return self.given_tokens + 1

    @property
    def given_tokens(self) -> int:
        return len(self.layout.visible)

    def vocabulary(self) -> tuple[str, ...]:
        """Returns the two outcomes, followed by each value of each visible variable."""
        names = self.layout.visible
        return (LEFT, RIGHT, *(f"{n}={value}" for n in names for value in VALUES[quantity(n)]))

    def token_sequences(self, inputs: Array) -> list[TokenSequence]:
        """Returns each input as a token sequence, without the outcome."""
        tokens, names = {name: at for at, name in enumerate(self.vocabulary())}, self.layout.visible
        return [
            tuple(tokens[f"{n}={v}"] for n, v in zip(names, row, strict=True))
            for row in inputs.tolist()
        ]

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[TokenSequence]]:
        for number, start in enumerate(range(0, count, _BLOCK)):
            inputs, outcomes = (part[: count - start] for part in _block(self, split, number))
            cases = zip(self.token_sequences(inputs), outcomes, strict=True)
            yield [(*tokens, int(not left)) for tokens, left in cases]

    def picture(self) -> dict[str, Json]:
        return self.sketch({"inputs": self.test_inputs()[:1].tolist()}, None) | {
            "title": "One lever"
        }

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json]:
        """Returns a figure of the levers. `prediction` may hold a probability for each input."""
        inputs, (mean, weights, _) = np.array(given["inputs"]), self._resolved_parameters
        probabilities = prediction if isinstance(prediction, list) else [None] * len(inputs)
        spread = (
            np.linspace(max(0, mean - 2.5), mean + 2.5, 21) if self.layout.is_normal else DISTANCES
        )
        shares = np.exp(-((spread - mean) ** 2) / 2) if self.layout.is_normal else np.array(weights)
        levers = [
            {
                "objects": [
                    {name: row.get(f"{name}{number}") for name in ("mass", "distance", "side")}
                    for number in range(1, self.objects + 1)
                ],
                "latent": np.c_[spread, shares / shares.max()].round(3).tolist(),
                "true": float(true),
                "predicted": probability,
            }
            for row, true, probability in zip(
                self.rows(inputs), self.true_probabilities(inputs), probabilities, strict=True
            )
        ]
        caption = "The dashed object's distance is hidden; the shading shows where it may lie."
        return {"title": "The lever", "caption": caption, "levers": levers}

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json]:
        figure = self.sketch(given, prediction)
        if tolerance is not None and isinstance(prediction, list):
            figure["levers"] = [lever | {"tolerance": tolerance} for lever in figure["levers"]]
            figure["caption"] += " A prediction passes if its bar ends inside the frame."
        return figure


@lru_cache(maxsize=256)
def _block(world: Lever, split: str, number: int) -> tuple[Array, Array]:
    return world.observe(_BLOCK, np.random.default_rng([zlib.crc32(split.encode()), number]))


@lru_cache(maxsize=16)
def _test_inputs(layout: Layout) -> Array:
    random = np.random.default_rng(0)
    if layout.combinations(layout.visible) > MOST_INPUTS:
        return layout.draw(layout.visible, MOST_INPUTS, random)
    return random.permutation(list(product(*(VALUES[quantity(name)] for name in layout.visible))))
