"""Runs the demo's network with NumPy, because importing torch takes longer than a whole forecast.

This is the forward pass of `workers/models/scratch/coupled_transformer.py`, and a test compares
their logits. It leaves out the attention to digits of the same place, which acts only after a reply
has written a digit and a colon. The replies that `stepwise` trains on have no colon.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from app.demo import FOLDER, SPEC, WEIGHTS
from evaluation.kinds import require
from evaluation.methods.step_notations import NOTATIONS
from evaluation.methods.stepwise import Harness, Stepwise
from evaluation.models.scratch import Scratch, Shape
from evaluation.protocols import Answerer, Prompt, Reply
from evaluation.specs import RunSpec
from evaluation.studies.yaml_text import read_yaml
from simulators.worlds import QuestionWorld
from workers.models.scratch import characters

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

_MIXED_INPUTS, _SCORE_GAIN, _MIXING_GAIN = 3, 12.0, 4.0
_LONGEST_RUN, _RUN_IN_PROMPT = 11, 12
_CHARACTERS_PER_TOKEN = 2
_NORM_EPSILON = 1e-5
_MASKED = -1e30  # a padding position sees no key, and would get NaN from minus infinity
[_ZERO] = characters.encode("0")


def _normed(hidden: Floats) -> Floats:
    width = hidden.shape[-1]  # `mean` takes several times as long as `sum` on so few numbers
    centred = hidden - hidden.sum(-1, keepdims=True) / width
    variance = np.vecdot(centred, centred)[..., None] / width
    normed: Floats = centred / np.sqrt(variance + _NORM_EPSILON)
    return normed


def _linear(inputs: Floats, weight: Floats) -> Floats:
    """Multiplies all rows at once. NumPy would otherwise loop over the first axis."""
    outputs: Floats = inputs.reshape(-1, inputs.shape[-1]) @ weight.T
    return outputs.reshape(*inputs.shape[:-1], -1)


@dataclass(frozen=True)
class ShippedNetwork:
    """A text model that decodes greedily, and offers only what the stepwise harness asks for."""

    weights: Mapping[str, Floats]
    shape: Shape

    batch_size = 256
    batch_sensitive = False

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        # Each horizon of a forecast repeats the steps of the shorter ones, so most prompts recur.
        texts = list(dict.fromkeys(prompt.text for prompt in prompts))
        limit = _CHARACTERS_PER_TOKEN * max(prompt.answer_length for prompt in prompts)
        decoder, has_ended = Decoder(self, texts, limit), np.zeros(len(texts), bool)
        written = []
        for _ in range(limit):
            written.append(decoder.logits.argmax(-1))
            has_ended |= written[-1] == characters.END
            if has_ended.all():
                break
            decoder.extend(written[-1])
        replies = {}
        for text, ids in zip(texts, np.transpose(written).tolist(), strict=True):
            reply, end, _ = bytes(ids).partition(bytes([characters.END]))
            replies[text] = Reply(characters.decode(reply), text, cut_off=not end)
        return [replies[prompt.text] for prompt in prompts]


class Decoder:
    """Reads some prompts, and then up to `limit` tokens of their replies.

    The network knows only distances, so shorter prompts can be padded on the left.
    """

    logits: Floats
    """`[row, token]`, for the token that comes next."""

    def __init__(self, network: ShippedNetwork, prompts: Sequence[str], limit: int) -> None:
        self._weights, (width, self._layers, self._heads) = network.weights, network.shape
        encoded = list(map(characters.encode_prompt, prompts))
        rows, longest = len(encoded), max(map(len, encoded))
        room = longest + limit
        self._is_text = np.arange(room) >= np.array([[longest - len(ids)] for ids in encoded])
        self._inputs = np.zeros((self._layers, rows, _MIXED_INPUTS + room, width), np.float32)
        self._keys, self._values = np.zeros(
            (2, self._layers, rows, self._heads, room, width // self._heads), np.float32
        )
        self._length, self._digits_in_a_row = 0, np.zeros(rows, np.int64)
        runs = np.full((rows, longest), _RUN_IN_PROMPT)
        runs[:, -1] = 0  # the token after a prompt belongs to the reply
        self._read(np.array([list(ids.rjust(longest)) for ids in encoded]), runs)

    def extend(self, ids: Ids) -> None:
        """Adds one token to each row."""
        is_digit = (ids >= _ZERO) & (ids < _ZERO + 10)
        self._digits_in_a_row = np.minimum(self._digits_in_a_row + 1, _LONGEST_RUN) * is_digit
        self._read(ids[:, None], self._digits_in_a_row[:, None])

    def _read(self, ids: Ids, runs: Ids) -> None:
        weights, start, stop = self._weights, self._length, self._length + ids.shape[1]
        hidden = weights["embedding.weight"][ids] + weights["run_embedding.weight"][runs]
        for layer in range(self._layers):
            block = f"blocks.{layer}"
            read = self._attention(layer, self._mixed(layer, hidden, start, stop), start, stop)
            hidden = hidden + _linear(read, weights[f"{block}.output.weight"])
            active = np.maximum(_linear(_normed(hidden), weights[f"{block}.up.weight"]), 0)
            hidden = hidden + _linear(active, weights[f"{block}.down.weight"])
        last = _normed(hidden[:, -1]) * weights["final_norm.weight"] + weights["final_norm.bias"]
        self.logits = _linear(last, weights["head.weight"]) + weights["head.bias"]
        self._length = stop

    def _mixed(self, layer: int, hidden: Floats, start: int, stop: int) -> Floats:
        """Normalises a block's inputs, and adds a share of each feature's three earlier values."""
        inputs = self._inputs[layer]
        mixed: Floats = _normed(hidden) * self._is_text[:, start:stop, None]
        inputs[:, _MIXED_INPUTS + start : _MIXED_INPUTS + stop] = mixed
        shares = self._weights[f"blocks.{layer}.mixing"].reshape(_MIXED_INPUTS, -1) * _MIXING_GAIN
        for offset, share in enumerate(shares):
            mixed += inputs[:, start + offset : stop + offset] * share
        return mixed

    def _attention(self, layer: int, inputs: Floats, start: int, stop: int) -> Floats:
        projected = _linear(inputs, self._weights[f"blocks.{layer}.query_key_value.weight"])
        by_head = projected.reshape(*inputs.shape[:2], 3, self._heads, -1).transpose(2, 0, 3, 1, 4)
        keys, values = self._keys[layer, :, :, :stop], self._values[layer, :, :, :stop]
        queries, keys[:, :, start:], values[:, :, start:] = by_head
        by_distance = self._weights[f"blocks.{layer}.by_distance"].reshape(self._heads, -1)
        distances = np.arange(start, stop)[:, None] - np.arange(stop)
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.swapaxes(2, 3)
        scores += by_distance.take(distances, axis=1, mode="clip") * _SCORE_GAIN
        scores = np.where((distances >= 0) & self._is_text[:, None, None, :stop], scores, _MASKED)
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        read: Floats = (attention @ values) / attention.sum(-1, keepdims=True)
        return read.swapaxes(1, 2).reshape(inputs.shape)


@cache
def shipped_spec() -> RunSpec:
    return RunSpec.model_validate(read_yaml((FOLDER / SPEC).read_bytes()))


@cache
def shipped_network() -> ShippedNetwork:
    # With a few rows of inputs, BLAS is faster if the transposed matrix is contiguous.
    weights = {name: np.asfortranarray(w) for name, w in load_file(FOLDER / WEIGHTS).items()}
    return ShippedNetwork(weights, require(shipped_spec().model, Scratch).shape())


def shipped_answerer() -> Answerer:
    """Returns the network inside the harness that it was trained for."""
    spec = shipped_spec()
    notation = NOTATIONS[require(spec.method, Stepwise).working]
    return Harness(shipped_network(), require(spec.world, QuestionWorld), notation)
