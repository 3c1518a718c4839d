"""The oracle, which knows the truth, and the baselines that each world declares."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evaluation.asking import RuleAnswerer
from evaluation.kinds import ORACLE, PlainModelKind
from evaluation.models import trackers
from evaluation.models.trackers import NGRAM_ORDER
from evaluation.models.trajectory_controls import Extrapolator, TrajectoryOracle
from evaluation.protocols import Workspace
from evaluation.training_sets import TrainingSet
from simulators.kinds import Ability, UserError, advanced
from simulators.spelling import as_key
from simulators.token_worlds import TokenWorld
from simulators.trajectories import EXTRAPOLATORS, TrajectoryWorld
from simulators.worlds import QuestionWorld, World


class Oracle(PlainModelKind):
    """Answers from the world's simulator. It shows the best score that a test can give."""

    kind: Literal["oracle"] = "oracle"
    title = "Oracle"
    offers = frozenset({Ability.ANSWERS, Ability.NEXT_TOKEN, Ability.COORDINATES})

    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        return _reference_model(world, ORACLE)


class Baseline(PlainModelKind):
    """A trivial rule, whose score a model must beat to show that it has learned anything."""

    kind: Literal["baseline"] = "baseline"
    title = "Baseline"
    offers = Oracle.offers

    name: Annotated[str, AfterValidator(as_key)] = Field(
        "coast", min_length=1, max_length=80, json_schema_extra={"from_world": True}
    )
    """One of the world's baselines."""
    order: int = advanced(NGRAM_ORDER, ge=1, le=12)
    """For `ngram`: the n of the n-gram, which counts the predicted token too."""

    def label(self) -> str:
        unusual = self.name == "ngram" and self.order != NGRAM_ORDER
        return f"Baseline: {self.name}" + f" of order {self.order}" * unusual

    @classmethod
    def choices(cls, parameter: str, world: type[World]) -> dict[str, str]:
        if parameter != "name":
            return {}
        declared = world.baselines
        described = declared if isinstance(declared, Mapping) else dict.fromkeys(declared, "")
        derived = EXTRAPOLATORS if issubclass(world, TrajectoryWorld) else {}
        return {
            name: described.get(name) or derived.get(name, "") for name in (*declared, *derived)
        }

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        if not issubclass(world, TrajectoryWorld):
            return frozenset({Ability.COORDINATES})
        lacking = {Ability.LEARNING}
        if self.name not in EXTRAPOLATORS:
            lacking.add(Ability.COORDINATES)
        elif self.name not in world.baselines:
            lacking.add(Ability.ANSWERS)
        return frozenset(lacking)

    def check(self, world: World) -> None:
        if self.name not in (names := self.choices("name", type(world))):
            raise UserError(f"name: this world's baselines are {', '.join(names)}")

    def training_set(self, world: World) -> TrainingSet | None:
        if self.name == "ngram" and isinstance(world, TokenWorld):
            return trackers.ngram_training_set(world)
        return None

    def build(self, world: World, seed: int, workspace: Workspace) -> object:
        return _reference_model(world, self.name, self.order)


def _reference_model(world: World, name: str, order: int = NGRAM_ORDER) -> object:
    """Builds the oracle or a baseline, with one part for each world interface that applies."""
    parts: list[object] = []
    is_declared = name in (ORACLE, *world.baselines)
    if isinstance(world, QuestionWorld) and is_declared:
        parts.append(RuleAnswerer(world, world.answer_rule(None if name == ORACLE else name)))
    if isinstance(world, TokenWorld) and is_declared:
        parts.append(
            trackers.oracle(world) if name == ORACLE else trackers.baseline(world, name, order)
        )
    if isinstance(world, TrajectoryWorld) and name in (ORACLE, *EXTRAPOLATORS):
        parts.append(TrajectoryOracle(world) if name == ORACLE else Extrapolator(world, name))
    if len(parts) == 1:
        return parts[0]
    members = {n: getattr(part, n) for part in parts for n in dir(part) if not n.startswith("_")}
    return SimpleNamespace(**members)
