"""Turns prompts and examples into tokens, the same way for training and for decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from evaluation.asking import STOP_STRINGS, before_stop
from evaluation.models.prompted import PromptedModel
from evaluation.protocols import Example
from simulators.kinds import UserError
from workers.models.hf.encodable import USE_NATIVE_TOKENS, encode
from workers.models.inference.padding import Tokens

# Some chat templates insert today's date, which would change the prompts from day to day. This is
# the date that Llama's templates fall back on.
_DATE = datetime(2024, 7, 26)
# transformers passes templates nothing but plain data, so a macro replaces its `strftime_now`.
_FIXED_STRFTIME = (
    "{% macro strftime_now(format) %}{{ format | replace('%-d', '%d') | replace('%-m', '7')"
    + "".join(f" | replace('%{code}', '{_DATE:%{code}}')" for code in "aAbBcdeFHIjmMpSTxXyYzZ")
    + " }}{% endmacro %}"
)
_MARK = "REPLY"


@dataclass(frozen=True)
class Encoded:
    """The token ids of one training example."""

    prompt: list[int]
    answer: list[int]
    """The answer's ids, followed by the end token if the model is to learn to stop there."""

    def __len__(self) -> int:
        return len(self.prompt) + len(self.answer)


class TextFormat:
    """Formats prompts for one model, with or without its chat template, and decodes its replies."""

    def __init__(
        self,
        tokenizer: Any,
        end_tokens: Sequence[int],
        *,
        chat: bool,
        thinking: bool,
        prompts: PromptedModel | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.chat = chat and bool(tokenizer.chat_template)
        self.thinking = thinking
        self.prompts = prompts or PromptedModel(kind="")
        self.has_system_role = bool(self.prompts.system_prompt) and self._shows_system_turn()
        ends = [self._end_of_turn(), tokenizer.eos_token_id, *end_tokens]
        self.end_tokens = [token for token in ends if token is not None]
        if not self.end_tokens:
            raise UserError(
                "This model names no end token. Set eos_token in its tokenizer's files. "
                + USE_NATIVE_TOKENS
            )

    def _shows_system_turn(self) -> bool:
        """Returns whether a chat template shows a system turn. Some refuse it, and some drop it."""
        turns = [{"role": "system", "content": _MARK}, {"role": "user", "content": "?"}]
        try:
            return self.chat and _MARK in self._chat_text(turns)
        except TemplateError:
            return False

    def _end_of_turn(self) -> int | None:
        """Returns the token with which the template closes a reply, which may not be EOS."""
        if not self.chat:
            return None
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
        after = self.tokenizer.apply_chat_template(turns, tokenize=False).rpartition(_MARK)[2]
        [tokens] = encode(self.tokenizer, [after.strip()], add_special_tokens=False)
        return tokens[0] if tokens and tokens[0] in self.tokenizer.added_tokens_decoder else None

    def render(self, text: str, shots: Sequence[Example] = ()) -> str:
        """Returns the exact text that the model reads: any examples, then the prompt."""
        prompts, text = self.prompts, self.prompts.templated(text)
        shots = [Example(prompts.templated(shot.prompt), shot.answer) for shot in shots]
        if not self.chat:
            solved = "".join(f"Question: {s.prompt}\nAnswer: {s.answer}\n\n" for s in shots)
            return prompts.after_system_prompt(f"{solved}Question: {text}\nAnswer:")
        turns = [
            {"role": role, "content": content}
            for shot in shots
            for role, content in (("user", shot.prompt), ("assistant", shot.answer))
        ]
        turns.append({"role": "user", "content": text})
        if prompts.system_prompt and self.has_system_role:
            turns.insert(0, {"role": "system", "content": prompts.system_prompt})
        else:
            turns[0]["content"] = prompts.after_system_prompt(turns[0]["content"])
        return self._chat_text(turns)

    def _chat_text(self, turns: list[dict[str, str]]) -> str:
        template = self.tokenizer.get_chat_template()
        rendered: str = self.tokenizer.apply_chat_template(
            turns,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=self.thinking,
            chat_template=_FIXED_STRFTIME + template if "strftime_now" in template else None,
            date_string=f"{_DATE:%d %b %Y}",
        )
        return rendered

    def encode_prompts(self, rendered: Sequence[str]) -> list[list[int]]:
        # A chat template writes its own start token.
        return encode(self.tokenizer, rendered, add_special_tokens=not self.chat)

    def tokens_in_prefix(self, prompt: str, characters: int) -> int:
        """Counts the rendered prompt's tokens up to the last of these characters.

        The whole prompt includes the template that follows it, up to where the reply begins.
        """
        rendered = self.render(prompt)
        if characters == len(prompt):
            return len(self.encode_prompts([rendered])[0])
        # The question begins where the texts for two different questions first differ.
        pairs = enumerate(zip(self.render("A"), self.render("B"), strict=False))
        start = next((place for place, (a, b) in pairs if a != b), len(rendered))
        if not rendered.startswith(prompt[:characters], start) or not self.tokenizer.is_fast:
            raise UserError("This model's tokens cannot be traced to a position inside a prompt.")
        spans = self.tokenizer(
            rendered, add_special_tokens=not self.chat, return_offsets_mapping=True
        )["offset_mapping"]
        begun = (
            n for n, (first, end) in enumerate(spans, 1) if first < min(end, start + characters)
        )
        return max(begun, default=1)

    def encode_examples(self, examples: Sequence[Example]) -> list[Encoded]:
        """Encodes prompts apart from their answers, so that their ids are as in decoding."""
        prompts = self.encode_prompts([self.render(example.prompt) for example in examples])
        answers = self.encode_replies([example.answer for example in examples])
        return [
            Encoded(prompt, [*answer, self.end_tokens[0]] if example.ends else answer)
            for example, prompt, answer in zip(examples, prompts, answers, strict=True)
        ]

    def encode_replies(self, replies: Sequence[str]) -> list[list[int]]:
        """Returns the ids of replies or of their beginnings, without the end token."""
        # A template that opens the reasoning itself needs it closed before the answer.
        opened = self.render("").rstrip().endswith("<think>")
        lead = "\n</think>\n\n" if opened else "" if self.chat else " "
        texts = [reply and lead + reply for reply in replies]
        return encode(self.tokenizer, texts, add_special_tokens=False)

    def has_ended(self, reply: Tokens) -> bool:
        """Returns whether a reply has reached an end token or, without a chat template, a stop."""
        if reply[-1] in self.end_tokens:
            return True
        if self.chat or not any(stop in self.tokenizer.decode(reply[-4:]) for stop in STOP_STRINGS):
            return False
        return any(stop in self.tokenizer.decode(reply).lstrip() for stop in STOP_STRINGS)

    def decode(self, reply: Tokens) -> str:
        """Returns a reply's text without its end token. Special tokens such as `<think>` stay."""
        text: str = self.tokenizer.decode(reply[:-1] if reply[-1] in self.end_tokens else reply)
        return text if self.chat else before_stop(text)
