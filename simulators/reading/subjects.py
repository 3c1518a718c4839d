"""Distinguishes the requested quantity from the same quantity of another object or time."""

import re
from dataclasses import dataclass

from simulators.reading.marks import CONCLUSION, SENTENCE_END

_BODY = "(?:ball|object|body)"
_OBJECT = rf"(?:{_BODY} )?o_?(?P<id>\d+)|{_BODY} \d|(?:other|second) {_BODY}"
# An object owns a value in `the force on o1` and `o1 has`, but not in `after it hits o1`.
_OWNER = rf"(?:\A\W{{0,9}}|\b(?:on|for|of|and|while|whereas) |[_(,;] ?)(?:the )?(?:{_OBJECT})"
_CUE = re.compile(
    rf"(?P<whole>{CONCLUSION.pattern}|(?<![a-z])(?:sum|overall|combined|answer|tot(?:al)?)\b"
    r"|\b(?:of|for) o\d+(?:, o\d+)*,? and o\d+)"
    r"|(?P<other>\binitial (?:total )?(?:force|momentum|kinetic|energy|ke|p)\b"
    rf"|\b(?:initially|at first|originally|weight|change in|work done)\b)|{_OWNER}",
    re.IGNORECASE,
)
_FINALLY = re.compile(r"\bfinal|⇒|\b(?:so|thus|therefore|hence)\b", re.IGNORECASE)
_RESULT = re.compile(rf"{CONCLUSION.pattern}|\bfinal|\b(?:sum|answer|result|get|obtain|yields)\b")
_OWNER_AFTER = re.compile(rf" \(?(?:for|on|of|from) (?:the )?(?:{_OBJECT})", re.IGNORECASE)


@dataclass(frozen=True)
class Asked:
    """Describes what a question asks for. It reveals nothing of the gold except its length."""

    size: int = 1
    si_unit: str = ""
    other_names: frozenset[str] = frozenset()
    """Lower-case names of quantities that are not asked for, so that `dt = 0.1` is no answer."""
    subject: str = ""
    """The id of the object that is asked about, such as `o0`. A total over several has none."""
    names: frozenset[str] = frozenset()
    """Lower-case names of the quantity that is asked for."""

    def is_other(self, name: str) -> bool:
        """Returns whether the name is that of a quantity which was not asked for."""
        return not self.other_names.isdisjoint(re.split(r"[_\d ]", name.lower()))

    def concludes(self, before: str, after: str) -> bool:
        """Returns whether the text around a value presents it as the result, not as a remark."""
        sentence = SENTENCE_END.split(before)[-1].lower()
        words = set(re.findall(r"[^\W\d_]+", sentence))
        is_named = words & self.names or (self.subject and self.subject in sentence)
        is_offered = is_named or not words or _RESULT.search(sentence)
        return bool(is_offered) and not self.is_about_something_else(before, after)

    def is_about_something_else(self, before: str, after: str) -> bool:
        """Returns whether the text around a value attributes it to another object or time."""
        if owner := _OWNER_AFTER.match(after):
            return not self._is_subject(owner)
        sentence = SENTENCE_END.split(before)[-1]
        if cues := list(_CUE.finditer(sentence)):
            if any(cue["other"] for cue in cues) and not _FINALLY.search(sentence):
                return True
            return self._is_other_object(cues[-1])
        # A heading such as `For o1:` holds until the end of its paragraph.
        paragraph = before.replace(":\n\n", ":\n").rpartition("\n\n")[2]
        for line in reversed(paragraph.split("\n")[:-1]):
            if cues := list(_CUE.finditer(line)):
                is_heading = line.rstrip().endswith(":") or cues[-1].end() == len(line.rstrip())
                return is_heading and self._is_other_object(cues[-1])
        return False

    def _is_other_object(self, cue: re.Match[str]) -> bool:
        return not (cue["whole"] or cue["other"] or self._is_subject(cue))

    def _is_subject(self, name: re.Match[str]) -> bool:
        """Returns whether the name is the subject's id. `Ball 1` never is, as it is ambiguous."""
        return f"o{name['id']}" == self.subject
