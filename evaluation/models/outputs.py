"""The model kind whose answers are read from an uploaded file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from evaluation.kinds import Diagnostic, PlainModelKind, require
from evaluation.models.answer_files import read_answers
from evaluation.models.answer_formats import Answer
from evaluation.protocols import Reply, Workspace
from evaluation.split_based import SplitDiagnostic, distinct_indices
from simulators.extras import ReadsOutputs
from simulators.kinds import Ability, UserError, upload
from simulators.worlds import Question, QuestionWorld, World

# A file may answer more items than a run tests. This many of each split are searched for them.
_MAX_SEARCHED_ITEMS = 1000


class Outputs(PlainModelKind):
    """A file of answers that another tool gave to a downloaded split, or of a model's routes."""

    kind: Literal["outputs"] = "outputs"
    title = "File of outputs"
    recorded = True
    offers = frozenset({Ability.ANSWERS, Ability.ROUTES})
    needs = frozenset({Ability.OUTPUTS})

    file: str = upload()
    """JSON Lines or CSV with `id` and `output`, or the output of the OpenAI Batch API, Inspect or
    lm-eval. Missing items count as unanswered. For a taxi world, a route on each line:
    `origin destination direction… end`."""
    name: str = Field("", max_length=80, pattern=r"^[^\x00-\x1f]*$")
    """The name of the model's row in tables."""

    def label(self) -> str:
        return f"Outputs: {self.name or self.file[:8]}"

    def check_diagnostic(self, world: World, diagnostic: Diagnostic) -> None:
        if Ability.ARITHMETIC in diagnostic.needs:
            raise UserError("kind: a file of outputs has no answers to the arithmetic wording")

    def check_uploads(
        self, world: World, diagnostics: Sequence[Diagnostic], read: Callable[[str], bytes]
    ) -> list[str]:
        try:
            if isinstance(world, ReadsOutputs):
                notices = [world.read_outputs(read(self.file)).notice()]
            else:
                tests = [test for test in diagnostics if isinstance(test, SplitDiagnostic)]
                notices = _match(
                    read_answers(read(self.file)), require(world, QuestionWorld), tests
                )
        except UserError as error:
            raise UserError(f"file: {error}") from None
        return [" ".join([f"{self.label()}.", *notices])]  # a study can have several files

    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        if isinstance(world, ReadsOutputs):
            return world.read_outputs(workspace.upload(self.file))
        return _Lookup(read_answers(workspace.upload(self.file)))


def _match(
    answers: dict[str, Answer], world: QuestionWorld, diagnostics: Sequence[SplitDiagnostic]
) -> list[str]:
    """Returns notices on how well the answers cover the items that the diagnostics test."""
    asked = [
        world.question_at(split, index).id.lower()
        for diagnostic in diagnostics
        for split in diagnostic.tested_splits(world)
        for index in distinct_indices(world, split, diagnostic.n)
    ]
    asked_ids = set(asked)
    matched = [answer for key, answer in answers.items() if key in asked_ids]
    spare = {key: answer for key, answer in answers.items() if key not in asked_ids}
    _refuse_unknown(
        spare, world, diagnostics, reach=min(_MAX_SEARCHED_ITEMS, 2 * len(answers) + 100)
    )
    _refuse_failed(matched)
    missing = sum(key not in answers for key in asked)
    coverage = (
        f"Answers that match an item of this run: {len(matched):,} of {len(answers):,}. "
        f"Items with no answer: {missing:,} of {len(asked):,}."
    )
    notices = [coverage + " They are scored as unanswered, which counts as wrong." * bool(missing)]
    if cut_off := sum(answer.cut_off for answer in matched):
        notices.append(f"Replies cut off by a token limit, which count as wrong: {cut_off:,}.")
    if several := sum(answer.has_more for answer in matched):
        notices.append(f"Items with several replies, of which the first is scored: {several:,}.")
    return notices


def _refuse_unknown(
    spare: dict[str, Answer],
    world: QuestionWorld,
    diagnostics: Sequence[SplitDiagnostic],
    reach: int,
) -> None:
    """Raises UserError if an answer that the run does not need belongs to no item of the world."""
    unknown = dict(spare)
    for diagnostic in diagnostics:
        for question in diagnostic.questions(world, reach):
            unknown.pop(question.id.lower(), None)
            if not unknown:
                return
    if first := next(iter(unknown.values()), None):
        raise UserError(
            f"{first.place} has the id {first.id:.60}, which is not among this run's "
            f"items ({len(unknown):,} such ids in all). Use the world, splits and n of the download"
        )


def _refuse_failed(answers: Sequence[Answer]) -> None:
    if failed := [answer for answer in answers if answer.failure]:
        raise UserError(
            f"{failed[0].place} is a request that failed ({failed[0].failure}), and a failure is "
            f"not the model's answer. Send the failed requests again ({len(failed):,} in all), "
            "and add their results to the file"
        )


@dataclass(frozen=True)
class _Lookup:
    answers: dict[str, Answer]
    batch_size = 500
    batch_sensitive = False

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        answers = [self.answers.get(question.id.lower(), Answer()) for question in questions]
        _refuse_failed(answers)
        return [
            Reply(answer.output, question.prompt, answer.cut_off)
            for answer, question in zip(answers, questions, strict=True)
        ]
