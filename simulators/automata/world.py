"""The automaton world: a regular language given by a name, a regular expression or a file."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from simulators.automata import files, languages
from simulators.automata.dfa import DEAD, Dfa
from simulators.automata.finite import FiniteWorld
from simulators.kinds import UserError, advanced, upload
from simulators.token_worlds import TokenSequence

Name = Literal[
    "tomita_1", "tomita_2", "tomita_3", "tomita_4", "tomita_5", "tomita_6", "tomita_7",
    "parity", "counter", "random",
]  # fmt: skip

_SOURCES = ("name", "regex", "file")
_USED_BY = {
    "states": ("counter", "random"),
    "remainder": ("counter",),
    "symbols": ("random",),
    "seed": ("random",),
}
_MIN_KEPT_SHARE = 0.01


class Automaton(FiniteWorld):
    """Strings of a regular language, drawn by random walks. Give a name, a regex or a file."""

    kind: Literal["automaton"] = "automaton"
    title = "Automaton"
    version = 1
    reader_changes = 1

    name: Name | None = None
    """A language over 0 and 1, or `random`. With no name, regex or file: `tomita_3`."""
    regex: str | None = Field(None, max_length=500, examples=["(0|1)*01", "(ab)*c?"])
    """Each character is a symbol. It may use `| * + ? ( ) [ ] . {m,n}`; spaces are ignored."""
    file: str | None = upload(None)
    """A finite automaton as DOT, JFLAP, AT&T text or JSON, of up to 2 MB."""
    states: int = Field(3, ge=1, le=200)
    """For `counter`, the modulus of the count of 1s. For `random`, the live states."""
    remainder: int = advanced(0, ge=0)
    """For `counter`: the remainder that the count of 1s must leave."""
    symbols: int = advanced(2, ge=2, le=10)
    """For `random`: the size of the alphabet."""
    seed: int = advanced(0, ge=0, lt=2**31)
    """For `random`: which automaton is drawn."""
    length: int = advanced(32, ge=2, le=1000)
    """The maximum number of tokens in a training string. Tests go up to four times this length."""
    long_strings: Literal["cut", "discard"] = advanced("cut")
    """Whether longer strings are cut or discarded. `discard` is a control: it makes the best
    prediction depend on the position.
    """
    stop: float = advanced(0.1, ge=0.001, le=0.9)
    """The probability that a string ends in an accepting state from which it could go on."""

    _content: bytes | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _default_language(cls, values: Any) -> Any:
        has_no_source = isinstance(values, dict) and not any(map(values.get, _SOURCES))
        return values | {"name": "tomita_3"} if has_no_source else values

    @model_validator(mode="after")
    def _check(self) -> Self:
        first, *others = (source for source in _SOURCES if getattr(self, source))
        if others:
            raise ValueError(f"{first}: give a name, a regex or a file, but only one of them")
        for field, names in _USED_BY.items():
            if (
                self.name not in names
                and getattr(self, field) != Automaton.model_fields[field].default
            ):
                raise ValueError(f"{field}: it applies only to the name {' or '.join(names)}")
        if self.remainder >= self.states:
            raise ValueError(f"remainder: must be less than states ({self.states})")
        return self

    def brief(self) -> dict[str, Any]:
        source = next(source for source in _SOURCES if getattr(self, source))
        values = {name: value for name, value in super().brief().items() if value is not None}
        return {"kind": self.kind, source: getattr(self, source)} | values

    def label(self) -> str:
        return super().label().replace(" · name ", " · ", 1)

    def opened(self, read: Callable[[str], bytes]) -> Self:
        world = self.model_copy()
        try:
            world._content = read(self.file) if self.file else None
            usable(world.language())
        except UserError as error:
            source = next(source for source in _SOURCES if getattr(self, source))
            raise UserError(f"{source}: {error}") from None
        if self.long_strings == "discard" and world._share_ending() < _MIN_KEPT_SHARE:
            raise UserError(
                f"long_strings: fewer than {_MIN_KEPT_SHARE:.0%} of the strings end within "
                f"{self.length} tokens. Raise length or stop, or cut them instead"
            )
        return world

    def language(self) -> Dfa:
        if not self.file:
            return _build_language(
                self.name, self.regex, self.states, self.remainder, self.symbols, self.seed
            )
        if self._content is None:
            raise TypeError("a world with a file must be opened before it is used")
        return files.read_language(self._content)

    def stop_chance(self) -> float:
        return self.stop

    def training_length(self) -> int:
        return self.length

    def keeps(self, sequence: TokenSequence) -> bool:
        return self.long_strings == "cut" or sequence[-1] == self.end_token()

    def _share_ending(self) -> float:
        """Returns the probability that a random walk ends within `length` tokens."""
        moves = np.array(self._tables.moves)
        going = np.eye(1, len(moves))[0]
        for _ in range(self.length):
            flow = going[:, None] * self._tables.probabilities
            going = np.bincount(moves[moves != DEAD], flow[moves != DEAD], len(moves))
        return float(1 - going[:-1].sum())


def usable(language: Dfa) -> Dfa:
    """Returns the DFA unchanged. Raises UserError if it accepts no string with any symbols."""
    if not any(language.accepting):
        raise UserError("it accepts no string: no accepting state can be reached from the start")
    if all(target == DEAD for target in language.moves[0]):
        raise UserError("it accepts only the empty string, which leaves nothing to predict")
    return language


@lru_cache(maxsize=64)
def _build_language(
    name: str | None, regex: str | None, states: int, remainder: int, symbols: int, seed: int
) -> Dfa:
    match name:
        case None:
            return languages.from_regex(regex or "")
        case "parity":
            return languages.counter(2, 0)
        case "counter":
            return languages.counter(states, remainder)
        case "random":
            return languages.at_random(states, symbols, seed)
    return languages.tomita(name)
