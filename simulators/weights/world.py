"""The weights world, which asks a model to name a network's law of motion from its weights."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np

from simulators.kinds import Ability, digest
from simulators.reading import final_choice
from simulators.weights import networks
from simulators.weights.networks import HIDDEN_UNITS, LAWS
from simulators.worlds import CORRECT, Grade, Json, Question, QuestionWorld

_BLOCK = 128
_CLASSIFIER_ITEMS = 2048
_LAW_PATTERNS = (r"free[ _-]motion|free(?=\W{0,9}\Z)", "constant[ _-]force", "spring", "drag")
_LAW_NAMES = {law: f"(?i:{pattern})" for law, pattern in zip(LAWS, _LAW_PATTERNS, strict=True)}


class Weights(QuestionWorld):
    """Tiny networks, each trained on one law of motion. The model reads one and names its law."""

    kind: Literal["weights"] = "weights"
    title = "Network weights"
    version = 1
    scorer_version = 2
    offers = QuestionWorld.offers | {Ability.PROBE_TARGETS}
    baselines: ClassVar[Collection[str]] = {
        "chance": "guesses at random",
        "size": "is a classifier that sees the layers' norms",
        "classifier": "is a classifier that sees all weights",
    }
    informed_baselines: ClassVar[tuple[str, ...]] = ("size", "classifier")

    architecture: Literal["linear", "hidden"] = "linear"
    """One linear layer, or four hidden ReLU units."""

    def question_at(self, split: str, index: int) -> Question:
        block = _block(self, split, index // _BLOCK)
        layers = [(layer[index % _BLOCK].round(3) + 0.0).tolist() for layer in block.layers]
        prompt = _prompt(layers)
        # The law cannot be computed from the rounded weights, so the id leads `solve` to it.
        return Question(f"W{index}_{digest(prompt)}", split, prompt, {"layers": layers})

    def solve(self, question: Question) -> Json:
        index = int(question.id[1:].partition("_")[0])
        return _block(self, question.split, index // _BLOCK).laws[index % _BLOCK]

    def guess(self, baseline: str, question: Question) -> Json:
        if baseline == "chance":
            return LAWS[int(digest(question.prompt), 16) % len(LAWS)]
        return str(_classifier(self, baseline).predict([_features(baseline, question)])[0])

    def write(self, answer: Json, *, exact: bool = False) -> str:
        return str(answer)

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        if (law := final_choice(text, _LAW_NAMES)) is None:
            return Grade("unreadable")
        return (
            Grade(CORRECT, 0.0, law) if law == self.solve(question) else Grade("other", None, law)
        )

    def answer_length(self, question: Question) -> int:
        return 48

    def question_labels(self, question: Question) -> dict[str, list[str]]:
        return {"law": [self.solve(question)]}

    def question_inputs(self, question: Question) -> list[float]:
        return [weight for layer in question.given["layers"] for row in layer for weight in row]


def _prompt(layers: list[list[list[float]]]) -> str:
    names = [""] if len(layers) == 1 else ["1", "2"]
    formula = (
        "W s + b" if len(layers) == 1 else f"W2 relu(W1 s + b1) + b2, with {HIDDEN_UNITS} units"
    )
    lines = [
        "A network was trained to map a body's state s = (position, velocity) to its state one "
        f"time step later, up to a positive factor. It computes {formula}.",
        f"Which law did it learn: {', '.join(LAWS[:-1])} or {LAWS[-1]}? Give only the name.",
    ]
    for name, layer in zip(names, layers, strict=True):
        lines.append(f"W{name} = {json.dumps([row[:-1] for row in layer])}")
        lines.append(f"b{name} = {json.dumps([row[-1] for row in layer])}")
    return "\n".join(lines)


@lru_cache(maxsize=256)
def _block(world: Weights, split: str, number: int) -> networks.Trained:
    random = np.random.default_rng(int(digest(world.item_seed(), split, number), 16))
    return networks.train(random, _BLOCK, hidden=world.architecture == "hidden")


def _features(baseline: str, question: Question) -> list[float]:
    layers = [np.array(layer) for layer in question.given["layers"]]
    if baseline == "size":
        return [float(np.linalg.norm(layer)) for layer in layers]
    return [float(weight) for layer in layers for weight in layer.ravel() / np.linalg.norm(layer)]


@lru_cache(maxsize=8)
def _classifier(world: Weights, baseline: str) -> Any:
    """A support-vector machine with a cubic kernel, which can multiply two layers' weights."""
    # Imported here because it takes a second, and few runs need it.
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    questions = world.questions("train", _CLASSIFIER_ITEMS)
    return make_pipeline(StandardScaler(), SVC(kernel="poly", coef0=1)).fit(
        [_features(baseline, question) for question in questions], list(map(world.solve, questions))
    )
