"""The fixed vocabulary of networks that read text one character at a time.

Each printable ASCII character and the line break have a token. Any other character is spelled as
its UTF-8 bytes, with two tokens for each byte. All text can so be written in 114 tokens, which
keeps the output layer small. Stored networks depend on these ids, so they must never change.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evaluation.protocols import Example
from simulators.kinds import UserError

_CHARACTERS = "".join(map(chr, range(32, 127))) + "\n"
_FIRST_HEX_DIGIT = len(_CHARACTERS)
REPLY = _FIRST_HEX_DIGIT + 16
"""The token between a prompt and its reply."""
END = REPLY + 1
"""The token after a reply."""
SIZE = END + 1
START = SIZE
"""The token before everything else. It is never predicted."""

_IDS_OF_BYTE = [
    chr(_CHARACTERS.index(chr(byte)))
    if chr(byte) in _CHARACTERS
    else chr(_FIRST_HEX_DIGIT + byte // 16) + chr(_FIRST_HEX_DIGIT + byte % 16)
    for byte in range(256)
]
_BYTE_OF_IDS = {ids.encode(): bytes([byte]) for byte, ids in enumerate(_IDS_OF_BYTE)}
_SPELLED_BYTE = re.compile(b"[%c-%c]{2}|." % (_FIRST_HEX_DIGIT, REPLY - 1), re.DOTALL)
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()


def encode(text: str) -> bytes:
    """Returns the token ids of a text, one in each byte."""
    return text.encode(errors="replace").decode("latin-1").translate(_IDS_OF_BYTE).encode()


def decode(ids: Sequence[int]) -> str:
    """Returns the text of some token ids. Ids that spell no character become U+FFFD."""
    spellings = _SPELLED_BYTE.findall(bytes(ids))
    return b"".join(_BYTE_OF_IDS.get(s, _REPLACEMENT) for s in spellings).decode(errors="replace")


def encode_prompt(text: str) -> bytes:
    """Returns the ids that a network reads before it replies to a prompt."""
    return bytes([START]) + encode(text) + bytes([REPLY])


@dataclass(frozen=True, slots=True)
class Encoded:
    """The ids of a prompt followed by those of its answer, which alone has a loss."""

    ids: bytes
    prompt_length: int
    first_weight: float = 1
    """The weight in the loss of the answer's first token."""
    unscored: tuple[tuple[int, int], ...] = ()
    """The spans of `ids` within the answer that have no loss."""

    @property
    def targets(self) -> int:
        """The number of tokens that have a loss."""
        return len(self) - self.prompt_length - sum(stop - start for start, stop in self.unscored)

    def __len__(self) -> int:
        return len(self.ids)


def encode_example(example: Example, first_weight: float = 1) -> Encoded:
    prompt = encode_prompt(example.prompt)
    answer = encode(example.answer) + bytes([END] * example.ends)

    def position(offset: int) -> int:
        return len(prompt) + len(encode(example.answer[:offset]))

    unscored = tuple((position(start), position(stop)) for start, stop in example.unscored)
    return Encoded(prompt + answer, len(prompt), first_weight, unscored)


def encode_for_training(
    example: Example, first_weight: float, limits: Mapping[str, int | None]
) -> Encoded:
    """Raises UserError if the example is longer than a limit, which is given by its field."""
    encoded = encode_example(example, first_weight)
    for name, limit in limits.items():
        if limit and len(encoded) > limit:
            raise UserError(
                f"{name}: it is {limit:,}, but a training example has {len(encoded):,} tokens. "
                "Launch it with more."
            )
    return encoded


def shared_length(rows: Sequence[bytes]) -> int:
    """Returns how many ids at the start are the same in all rows."""
    first, last = min(rows), max(rows)
    differences = (at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return next(differences, len(first))
