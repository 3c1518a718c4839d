from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from evaluation.answer_files import Answer, read_answers
from evaluation.diagnostics.split_based import SplitDiagnostic
from evaluation.driving import RouteFile
from evaluation.kinds import Diagnostic, PlainModelKind
from evaluation.protocols import Reply, Workspace
from simulators.kinds import Ability, UserError, upload
from simulators.taxi.routes import read_routes
from simulators.taxi.world import Taxi
from simulators.worlds import Question, World

# A file may answer more items than a run asks. They are looked for this far at most.
_REACH = 1000


class Outputs(PlainModelKind):
    """Answers made elsewhere, to a downloaded split; or routes that any model wrote."""

    kind: Literal["outputs"] = "outputs"
    title = "File of outputs"
    offers = frozenset({Ability.ANSWERS, Ability.ROUTES})
    needs = frozenset({Ability.OUTPUTS})

    file: str = upload()
    """JSON Lines or CSV, with `id` and `output`; missing items count as unanswered. For a taxi
    world, a route on each line: `origin destination direction… end`."""
    name: str = Field("", max_length=80, pattern=r"^[^\x00-\x1f]*$")
    """Names the row in tables."""

    def label(self) -> str:
        return f"Outputs: {self.name or self.file[:8]}"

    def check_uploads(
        self, world: World, diagnostics: Sequence[Diagnostic], read: Callable[[str], bytes]
    ) -> None:
        try:
            if isinstance(world, Taxi):
                read_routes(read(self.file), world.city)
                return
            unknown = read_answers(read(self.file))
        except UserError as error:
            raise UserError(f"file: {error}") from None
        reach = min(_REACH, 2 * len(unknown) + 100)
        for diagnostic in diagnostics:
            if isinstance(diagnostic, SplitDiagnostic):
                for question in diagnostic.questions(world, reach):
                    unknown.pop(question.id.lower(), None)
                    if not unknown:
                        return
        first = next(iter(unknown.values()))
        raise UserError(
            f"file: line {first.line} has the id {first.id:.60}, which is not among this run's "
            f"items ({len(unknown):,} such in all). Use the world, splits and n of the download"
        )

    def build(self, world: World, seed: int, workspace: Workspace) -> "_Lookup | RouteFile":
        if isinstance(world, Taxi):
            return RouteFile(read_routes(workspace.upload(self.file), world.city))
        return _Lookup(read_answers(workspace.upload(self.file)))


@dataclass(frozen=True)
class _Lookup:
    answers: dict[str, Answer]
    batch_size = 500
    batch_sensitive = False

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        found = [self.answers.get(question.id.lower()) for question in questions]
        return [
            Reply(a.output if a else "", q.prompt) for a, q in zip(found, questions, strict=True)
        ]
