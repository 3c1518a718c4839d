"""Removes a model's reasoning from its reply, in whichever way the model marks it."""

import re

_TAG_NAMES = (
    "think", "thinking", "thought", "thoughts", "reason", "reasoning", "reflection", "analysis",
    "scratchpad", "scratch_pad", "inner_monologue",
)  # fmt: skip
# Each pair is how reasoning opens and how it closes. Only its own closing mark ends a block.
_PAIRS = [
    *(
        (rf"[<◁]\|?(?:\w{{1,12}}:)?{name}(?: \w+=[^<>\n]{{0,80}})?\|?[>▷]",
         rf"[<◁]\|?/(?:\w{{1,12}}:)?{name} ?\|?[>▷]")
        for name in _TAG_NAMES
    ),
    (r"\[think(?:ing)?\]", r"\[/think(?:ing)?\]"),
    (r"<\|(?:begin_of|start)_(?:thought|thinking)\|>", r"<\|end_(?:of_)?(?:thought|thinking)\|>"),
    # OpenAI's harmony format, also as it looks once a server has dropped its special tokens.
    (r"<\|channel\|> ?(?:analysis|commentary)|\A\s{0,9}(?:assistant)?(?-i:analysis)(?![ :,])",
     r"<\|channel\|> ?final(?: ?<\|constrain\|> ?\w+)?|assistantfinal"),
    (r"<\|channel>thought", r"<channel\|>"),
    (r"\A\s{0,9}Here is my thought process:", r"Here is my response:"),
    (r"\A\s{0,9}Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),
    (r"\AThinking\.\.\.\n", r"\.\.\.done thinking\."),
]  # fmt: skip
_MARK = re.compile(
    r"(?:\A|(?=[<◁\[]|assistantfinal|Here is my|\.\.\.d))(?:"
    + "|".join(f"({opening})|({closing})" for opening, closing in _PAIRS)
    + ")",
    re.IGNORECASE,
)
_CONTROL_TOKEN = re.compile(
    r"<\|start\|>assistant|<\|(?!begin_of_box)\w{1,30}\|>|<end_of_turn>|</s>|\[END FINAL RESPONSE\]"
)


def _kind(mark: re.Match[str]) -> tuple[int, bool]:
    """Returns the index of the mark's pair, and whether the mark closes the reasoning."""
    pair, closes = divmod((mark.lastindex or 1) - 1, 2)
    return pair, bool(closes)


def _opened_by(prompt: str) -> int | None:
    """Returns the index of the pair whose opening mark ends the prompt, as in some templates."""
    ending = prompt.rstrip().removesuffix("<|message|>")[-100:]
    for mark in _MARK.finditer(ending):
        pair, closes = _kind(mark)
        if mark.end() == len(ending) and not closes:
            return pair
    return None


def without_reasoning(text: str, prompt: str = "") -> str:
    """Returns the last passage outside the reasoning, or "" if the reasoning never ends."""
    open_pair, start, passage = _opened_by(prompt), 0, ""
    for mark in _MARK.finditer(text):
        pair, closes = _kind(mark)
        if closes and open_pair in (None, pair):
            if open_pair is None:  # The reasoning began before the reply did.
                passage = ""
            open_pair, start = None, mark.end()
        elif not closes and open_pair is None:
            before = _CONTROL_TOKEN.sub("", text[start : mark.start()])
            open_pair, passage = pair, before if before.strip() else passage
    if open_pair is not None:
        return ""
    after = _CONTROL_TOKEN.sub("", text[start:])
    return after if after.strip() else passage
