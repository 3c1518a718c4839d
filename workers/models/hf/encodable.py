"""Encodes text, and refuses where the model would read something other than that text."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simulators.kinds import UserError

USE_NATIVE_TOKENS = (
    "If the model was trained on the world's own tokens, set model.tokens to native."
)
_TOKENIZER_FILES = ("tokenizer*", "vocab.*", "*.model", "*.tiktoken")
_AT_ONCE = 1000  # the tokenizer's own records are bulky


def has_tokenizer(folder: Path) -> bool:
    """Returns whether a checkpoint has a tokenizer's files.

    Without them, transformers may make an empty tokenizer rather than fail.
    """
    return any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES)


def encode(tokenizer: Any, texts: Sequence[str], *, add_special_tokens: bool) -> list[list[int]]:
    """Raises UserError if a text has unknown tokens, or characters that the tokenizer drops."""
    encoded: list[list[int]] = []
    for start in range(0, len(texts), _AT_ONCE):
        part = list(texts[start : start + _AT_ONCE])
        try:
            rows = tokenizer(
                part,
                add_special_tokens=add_special_tokens,
                return_attention_mask=False,
                verbose=False,
            ).input_ids
        except Exception as error:
            if type(error) is not Exception:  # which is what the tokenizers library raises
                raise
            raise _refusal(part[0], f"It said: {error}") from error
        for text, read in zip(part, _decoded(tokenizer, rows), strict=True):
            if text not in read and _is_lost(tokenizer, text, read):
                raise _refusal(text, f"The model would read {read!r:.120}")
        encoded += rows
    return encoded


def _decoded(tokenizer: Any, rows: list[list[int]]) -> list[str]:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        return list(backend.decode_batch(rows, skip_special_tokens=False))
    return [tokenizer.decode(row) for row in rows]


def _is_lost(tokenizer: Any, text: str, read: str) -> bool:
    """Returns whether part of `text` is missing from `read`, its encoded and decoded form.

    Changes of spacing, letter case and Unicode composition do not count.
    """
    algorithm = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    if unknown := tokenizer.unk_token or getattr(algorithm, "unk_token", None):
        is_added = unknown in (tokenizer.bos_token, tokenizer.eos_token)  # as in GPT-2 and OPT
        if read.count(unknown) > text.count(unknown) + is_added:
            return True
        text, read = text.replace(unknown, ""), read.replace(unknown, "")
    return bool(_characters(text) - _characters(read))


def _characters(text: str) -> Counter[str]:
    """Counts letters, numbers, punctuation and symbols."""
    plain = unicodedata.normalize("NFKD", text).casefold()
    return Counter(c for c in plain if unicodedata.category(c)[0] in "LNPS")


def _refusal(text: str, detail: str) -> UserError:
    return UserError(
        f"model.tokens: the model's tokenizer cannot encode the text {text!r:.120}, so no score "
        f"would be right. {detail}. {USE_NATIVE_TOKENS}"
    )
