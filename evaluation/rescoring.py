"""Scores stored replies again, by putting them in the place of the model that gave them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evaluation.kinds import Subject
from evaluation.protocols import Reply
from evaluation.results import Item
from simulators.kinds import UserError
from simulators.worlds import Question

CUT_OFF = "cut_off"
_SET_BY_SCORER = ("given", "prediction")


@dataclass(frozen=True)
class StoredReplies:
    """Answers each question with the reply that a run stored for it."""

    items: Mapping[str, Item]
    """The stored items, by id."""
    batch_size = 500
    batch_sensitive = False

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        return [self._reply(question) for question in questions]

    def _reply(self, question: Question) -> Reply:
        item = self.items.get(question.id)
        if item is None:
            raise UserError(f"The original has no reply to {question.id}. Run it again instead.")
        data = {name: value for name, value in item.data.items() if name not in _SET_BY_SCORER}
        return Reply(item.output, item.prompt, cut_off=item.verdict == CUT_OFF, data=data)


def replaying(items: Sequence[Item]) -> Subject:
    """Returns a subject that gives the stored replies, as do the controls tested beside it."""
    by_control: dict[str, dict[str, Item]] = {"": {}}
    for item in items:
        by_control.setdefault(str(item.labels.get("control", "")), {})[item.id] = item
    answerers = {control: StoredReplies(replies) for control, replies in by_control.items()}
    return Subject(None, answerers.pop(""), answerers)
