"""The world `hmm`: the tokens of a hidden Markov process, given by a name or a file."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from simulators.hidden_markov import files, processes
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.hidden_markov.processes import Belief, Probabilities, Process
from simulators.kinds import UserError, advanced, upload
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json

_BLOCK = 250
_MOST_NODES, _MOST_EDGES, _MOST_TOKENS_LISTED = 10, 25, 4


class HiddenMarkov(BeliefWorld):
    """Tokens from a hidden Markov process, where a prefix fixes only a belief about the state."""

    kind: Literal["hmm"] = "hmm"
    title = "Hidden Markov"

    name: Literal["mess3", "rrxor"] | None = None
    """Three noisy states, or two random bits and their XOR. With no name or file: `mess3`."""
    file: str | None = upload(None)
    """A matrix for each of up to 50 tokens, with up to 50 states, as JSON, CSV, .npy or .npz."""
    length: int = Field(10, ge=2, le=1000)
    """The number of tokens in a training sequence."""
    x: float = advanced(0.05, ge=0, le=0.5)
    """For `mess3`: the probability of moving to each of the other two states."""
    a: float = advanced(0.85, ge=0, le=1)
    """For `mess3`: the probability that the new state emits its own token."""

    _content: bytes | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _default_process(cls, values: Any) -> Any:
        has_no_source = isinstance(values, dict) and not (values.get("name") or values.get("file"))
        return values | {"name": "mess3"} if has_no_source else values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name and self.file:
            raise ValueError("name: give a name or a file, but not both")
        for field in () if self.name == "mess3" else ("x", "a"):
            if getattr(self, field) != HiddenMarkov.model_fields[field].default:
                raise ValueError(f"{field}: it applies only to the name mess3")
        return self

    def brief(self) -> dict[str, Any]:
        source = "file" if self.file else "name"
        values = {name: value for name, value in super().brief().items() if value is not None}
        return {"kind": self.kind, source: getattr(self, source)} | values

    def label(self) -> str:
        return super().label().replace(" · name ", " · ", 1)

    def opened(self, read: Callable[[str], bytes]) -> Self:
        world = self.model_copy()
        try:
            world._content = read(self.file) if self.file else None
            world.process()
        except UserError as error:
            raise UserError(f"file: {error}") from None
        return world

    def process(self) -> Process:
        if not self.file:
            return processes.rrxor() if self.name == "rrxor" else processes.mess3(self.x, self.a)
        if self._content is None:
            raise TypeError("a world with a file must be opened before it is used")
        return files.read_process(self._content)

    def vocabulary(self) -> Sequence[str]:
        return tuple(map(str, range(len(self.process().matrices))))

    def hidden_states(self) -> Sequence[str]:
        return self.process().states

    def start(self) -> Belief:
        return tuple(self.process().prior.tolist())

    def step(self, state: Belief, token: int) -> Belief | None:
        return self.process().update(state, token)

    def probabilities(self, state: Belief) -> Probabilities:
        return np.asarray(np.dot(state, self.process().emissions))

    def legal(self, state: Belief) -> Sequence[int]:
        return [token for token, share in enumerate(self.probabilities(state).tolist()) if share]

    def training_length(self) -> int:
        return self.length

    def play(self, stream: str, length: int, *, avoid_end: bool = False) -> Iterator[TokenSequence]:
        """Samples hidden paths in blocks, which is much quicker than updating a belief."""
        for block in count():
            random = np.random.default_rng([zlib.crc32(stream.encode()), block])
            yield from map(tuple, self.process().sample(random, _BLOCK, length).tolist())

    def picture(self) -> dict[str, Json] | None:
        return self.sketch({"words": []}, None)

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json] | None:
        process = self.process()
        beliefs = [self.path(tuple(tokens))[-1] for tokens in given["words"]]
        moves, states = process.matrices.sum(axis=0), list(process.states)
        if len(states) > _MOST_NODES or np.count_nonzero(moves) > _MOST_EDGES:
            maps = [
                {"name": "The belief", "x": states, "y": [""], "z": [np.round(b, 4).tolist()]}
                for b in beliefs
            ]
            maps.append({"name": "Moves", "x": states, "y": states, "z": moves.round(4).tolist()})
            caption = "The probability of moving from a row's hidden state to a column's."
            return {"title": "The hidden process", "caption": caption, "maps": maps}
        caption = "Each arc shows the tokens that it can emit, and the probability of the move."
        if self.name == "mess3":
            caption += f" A move to A, B or C emits 0, 1 or 2 with probability {self.a:g}."
        caption += " The likeliest states are marked." * bool(beliefs)
        graphs = [self._graph(belief) for belief in beliefs or [None]]
        return {"title": "The hidden process", "caption": caption, "graphs": graphs}

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json] | None:
        """Rings the likeliest state of a `belief` that was read, given as percentages by state."""
        figure = self.sketch(given, None)
        if figure and "graphs" in figure and (read := (prediction or {}).get("belief")):
            likeliest = max(read, key=lambda state: float(read[state].removesuffix("%")))
            figure["graphs"][0]["marks"] = [{"role": "probe", "name": likeliest}]
            figure["caption"] += " The dashed ring is the likeliest in the belief that is read."
        return figure

    def _graph(self, belief: Belief | None) -> dict[str, Json]:
        """Lays the hidden states out on a circle, with the first at the top."""
        process = self.process()
        size, moves = len(process.states), process.matrices.sum(axis=0)
        radius = max(1.55, 0.25 * size)
        nodes = [
            {
                "label": name,
                "x": round(-radius * math.sin(math.tau * state / size), 3),
                "y": round(-radius * math.cos(math.tau * state / size), 3),
                "marked": belief is not None and math.isclose(belief[state], max(belief)),
            }
            for state, name in enumerate(process.states)
        ]
        edges = []
        for source, target in np.argwhere(moves).tolist():
            tokens = np.flatnonzero(process.matrices[:, source, target]).tolist()
            listed = ",".join(map(str, tokens))
            if len(tokens) > _MOST_TOKENS_LISTED:
                listed = f"{len(tokens)} tokens"
            label = f"{listed}: {moves[source, target]:.3g}"
            edges.append({"source": source, "target": target, "label": label})
        name = "" if belief is None else f"The belief is {self.describe_belief(belief)}"
        return {"name": name, "nodes": nodes, "edges": edges}
