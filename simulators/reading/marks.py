"""Patterns for the phrases with which a reply marks, retracts or negates an answer."""

import re

from simulators.reading.notation import BOX, plain

_ANSWER_MARK = rf"""(?<!\bto )answer["']? ?[:=]|{BOX}"""
_ANSWER_IS = r"\banswer (?:is|would be)\b:?"
# It begins JSON that was never closed, unless it echoes the prompt's `[x]` or `[F1,F2]`.
_KEY_OUTSIDE_JSON = r"""["'](?:value|objects)["'] ?:(?!.{0,40}?\[[a-z]\d?[\],])"""
# Whatever stands before a mark is superseded. A `maybe` mark counts only if a value follows it.
MARK = re.compile(
    rf"""(?P<gives>{_ANSWER_MARK}|\bfinal ?:|{_KEY_OUTSIDE_JSON})"""
    r"|(?<!\bif )\b(?:that|this|which|it)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|\bI (?:do not|don't) know|\b(?:cannot|can't) (?:be )?determine"
    rf"|(?P<maybe>(?P<says>{_ANSWER_IS})|\b(?:wait|actually|correct(?:ion|ed)|oops|sorry|mistake"
    r"|I mean|no,|should be|(?:rather|instead)(?! than| of))(?!\w))",
    re.IGNORECASE,
)
_NAMED_ANSWER = re.compile(f"{_ANSWER_MARK}|{_ANSWER_IS}", re.IGNORECASE)
SENTENCE_END = re.compile(r"\n|[.!?](?!\S)")
NEGATED = re.compile(
    r"(?:\bnot|n't|\bnever|\bnor|\bneither|\bthan|\binstead of|\bat least|\bat most)"
    r"(?: (?:be|a|an|the|to|tip|equal)){0,3} \W?\Z",
    re.I,
)
CONCLUSION = re.compile(r"⇒|\b(?:so|thus|therefore|hence|giv(?:es|ing)|total)\b")


def after_answer_mark(reply: str) -> str | None:
    """Returns the plain text after the last `ANSWER:`, `the answer is` or box, or else None."""
    *earlier, last = _NAMED_ANSWER.split(plain(reply))
    return last if earlier else None


def before_explanation(passage: str) -> str:
    """Returns the passage up to its mapping's closing brace, or all of it if a revision follows."""
    mapping, brace, explanation = passage.partition("}")
    is_revised = "{" in explanation or MARK.search(explanation)
    return passage if is_revised else mapping + brace
