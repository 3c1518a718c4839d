"""Decides which of a few named choices is a reply's final answer."""

import re
from collections.abc import Mapping

from simulators.reading.marks import MARK, NEGATED
from simulators.reading.notation import plain

# `The weight on the left` and `the left side goes up` mention a choice without making it.
_PLACE = re.compile(r"\bon the (?:\w+ side \()?\Z", re.IGNORECASE)
_RISES = re.compile(r"(?: \w+){0,3} (?:up|upwards?|rises?|lighter)\b")


def final_choice(reply: str, choices: Mapping[str, str], *, marked: bool = False) -> str | None:
    """Returns the choice on which the reply ends, or None if there is none or the reply hedges.

    `choices` maps each choice to a pattern for its name. With `marked`, the choice must directly
    follow an answer mark such as `ANSWER:`.
    """
    text = plain(reply)
    names = list(choices)
    named = re.compile("|".join(rf"(?<![\w.-])({choices[name]})(?!\w)" for name in names))
    start, gives = 0, False
    last_choice = max((choice.start() for choice in named.finditer(text)), default=-1)
    for mark in MARK.finditer(text):
        if marked and mark["maybe"] and mark[0].lower() == "no,":
            continue  # It may be the choice itself.
        if mark.end() <= last_choice or not mark["maybe"]:
            if start and re.search(r"\bor\W{0,4}\Z", text[max(0, mark.start() - 9) : mark.start()]):
                return None
            start, gives = mark.end(), bool(mark["gives"] or mark["says"])
    passage = text[start:]
    first = named.search(passage)
    if first and gives and not re.search(r"\w", passage[: first.start()]):
        # What follows the marked choice explains it, unless it offers another one right away.
        rest = passage[first.end() :]
        hedge = re.match(r"\W{0,4}(?:(?:or|and)(?: maybe| perhaps)?\b\W{0,4})?", rest)
        is_hedged = hedge and "\n" not in hedge[0] and named.match(rest[hedge.end() :])
        if is_hedged or re.match(r"\W{1,3}or\b|[/.,:-]\d|/", rest):
            return None
        return names[(first.lastindex or 1) - 1]
    affirmed = [
        choice
        for choice in named.finditer(passage)
        if not NEGATED.search(passage[max(0, choice.start() - 30) : choice.start()])
    ]
    if marked or len({choice.lastindex for choice in affirmed}) != 1:
        return None
    last = affirmed[-1]
    before = passage[max(0, last.start() - 40) : last.start()]
    if _PLACE.search(before) or _RISES.match(passage, last.end()):
        return None
    return names[(last.lastindex or 1) - 1]
