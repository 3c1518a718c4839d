"""Scores stored replies again, by putting them in the place of the model that gave them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evaluation.asking import Draws
from evaluation.kinds import Subject
from evaluation.protocols import Reply
from evaluation.results import SCENE, TASK, Item
from simulators.kinds import UserError
from simulators.worlds import Question

CUT_OFF = "cut_off"
_SET_BY_SCORER = ("given", "prediction", SCENE, TASK)


@dataclass(frozen=True)
class StoredReplies:
    """Answers each question with the reply that a run stored for it."""

    items: Mapping[str, Item]
    """The stored items, by id."""
    batch_size = 500
    batch_sensitive = False

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        return [self._reply(question) for question in questions]

    def sample(self, questions: Sequence[Question], draws: Draws) -> list[list[Reply]]:
        return [
            [
                Reply(sample["output"], item.prompt, cut_off=sample["verdict"] == CUT_OFF)
                for sample in item.data["samples"][: len(samplings)]
            ]
            for item, samplings in zip(map(self._item, questions), draws, strict=True)
        ]

    def _item(self, question: Question) -> Item:
        item = self.items.get(question.id)
        if item is None:
            raise UserError(f"The original has no reply to {question.id}. Run it again instead.")
        return item

    def _reply(self, question: Question) -> Reply:
        item = self._item(question)
        data = {name: value for name, value in item.data.items() if name not in _SET_BY_SCORER}
        return Reply(item.output, item.prompt, cut_off=item.verdict == CUT_OFF, data=data)


def replaying(items: Sequence[Item]) -> Subject:
    """Returns a subject that gives the stored replies, as do the controls tested beside it."""
    by_control: dict[str, dict[str, Item]] = {"": {}}
    for item in items:
        by_control.setdefault(str(item.labels.get("control", "")), {})[item.id] = item
    answerers = {control: StoredReplies(replies) for control, replies in by_control.items()}
    return Subject(None, answerers.pop(""), answerers)
