"""The point-mass world, which gives both text questions and trajectories."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from random import Random
from typing import ClassVar, Literal

from simulators.extras import Quantities, Track, Working
from simulators.kinds import Ability, digest
from simulators.point_mass import (
    arithmetic,
    calls,
    columns,
    contrasts,
    grading,
    measuring,
    sampling,
    tasks,
    tracks,
    working,
)
from simulators.point_mass.published import PHILLM
from simulators.point_mass.settings import PointMassSettings
from simulators.point_mass.sketch import sketch
from simulators.point_mass.tasks import Given
from simulators.point_mass.units import four_digits
from simulators.prefix_sets import TransferTask
from simulators.trajectories import Floats, Trajectories, TrajectoryWorld
from simulators.worlds import (
    Grade,
    Json,
    Question,
    QuestionWorld,
    Shift,
    dev_versions,
    require_split,
)


class PointMass(PointMassSettings, QuestionWorld, TrajectoryWorld):
    """Balls under constant forces, stepped by explicit Euler, asked about in plain language."""

    kind: Literal["point_mass"] = "point_mass"
    title = "Point masses"
    version = 1
    scorer_version = 2
    offers = QuestionWorld.offers | {
        Ability.QUANTITIES, Ability.NUMERIC, Ability.WORKING, Ability.SIMULATOR, Ability.MOTION,
        Ability.CONTRASTS,
        *TrajectoryWorld.offers,
    }  # fmt: skip
    baselines: ClassVar[Collection[str]] = {
        "copy": "returns the last state that it was given",
        "coast": "ignores the force",
    }
    published = PHILLM
    has_demo = True
    suggested: ClassVar[Mapping[str, str]] = {"preset": "simple"}
    markers = 1
    # Positions are the model's input, so the hidden components are also scored on their own.
    transfer_tasks: ClassVar[Mapping[str, TransferTask]] = {
        **TrajectoryWorld.transfer_tasks,
        "velocity": TransferTask("Velocity", numeric=True),
        "acceleration": TransferTask("Acceleration", numeric=True),
    }
    measures = ("position_mae", "velocity_mae")
    verdict_meanings = grading.VERDICT_MEANINGS
    shifts: ClassVar[Mapping[str, Shift]] = {
        "ood_mag": Shift("Larger magnitudes", "largest number in the scene", logarithmic=True),
        "ood_hor": Shift("Longer horizons", "steps"),
        "ood_obj": Shift("More objects", "objects"),
        "ood_col": Shift("Collisions", "collisions"),
    }

    def test_splits(self) -> tuple[str, ...]:
        return ("id", *(s for s in self.shifts if s != "ood_col" or self.tasks != ("T3",)))

    def dev_shifts(self) -> Mapping[str, str]:
        return dev_versions(self)

    def withheld(self) -> Mapping[Ability, str]:
        return {Ability.MOTION: measuring.NEWTON_ONLY} if self.law == "altered" else {}

    def question_at(self, split: str, index: int) -> Question:
        return _question(self, split, index)

    def task_of(self, question: Question) -> str | None:
        return question.given["task"] if self.tasks[1:] else None

    def scene_key(self, question: Question) -> str:
        """Returns the id that the item has under `stated`, so that older runs are paired too."""
        return _reworded(question, law="stated", arithmetic=False).id

    def as_arithmetic(self, question: Question) -> Question | None:
        is_possible = arithmetic.is_possible(_given(question))
        return _reworded(question, arithmetic=True) if is_possible else None

    def trains_on_arithmetic(self) -> bool:
        return self.arithmetic_share > 0

    def usual_law(self) -> Callable[[Question], Json] | None:
        if self.law != "altered":
            return None
        return lambda question: tasks.by_newton(_given(question))

    def solve(self, question: Question) -> Json:
        return tasks.solve(_given(question))

    def guess(self, baseline: str, question: Question) -> Json:
        return tasks.guess(baseline, _given(question))

    def write(self, answer: Json, *, exact: bool = False) -> str:
        def vector(values: list[float]) -> str:
            return f"[{','.join(map(json.dumps if exact else four_digits, values))}]"

        if "value" in answer:
            return f'{{"value":{vector(answer["value"])}}}'
        listed, position, velocity = tasks.state_keys(answer)
        bodies = ",".join(
            f'{{"id":{json.dumps(body["id"])},"{position}":{vector(body[position])},'
            f'"{velocity}":{vector(body[velocity])}}}'
            for body in answer[listed]
        )
        return f'{{"{listed}":[{bodies}]}}'

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        return grading.grade(_given(question), text, tolerance)

    def answer_length(self, question: Question) -> int:
        given = _given(question)
        bodies = len(given.scene.objects) if given.task == "T1" else 1
        return 32 + bodies * (24 + 24 * given.scene.dimensions)

    def shift_sizes(self, question: Question) -> dict[str, float]:
        return measuring.shifts(_given(question))

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json]:
        return sketch(Given.model_validate(given), prediction)

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json]:
        return sketch(Given.model_validate(given), prediction, tolerance)

    def quantities(self, question: Question) -> Quantities | None:
        return measuring.quantities(_given(question))

    def with_one_change(self, question: Question, random: Random) -> Question | None:
        changed = contrasts.with_one_change(self, _given(question), random)
        return pose(changed, question.split) if changed else None

    def slots(self, question: Question) -> list[str]:
        return measuring.slots(_given(question))

    def numbers(self, answer: Json) -> list[float]:
        return [float(number) for number in tasks.as_array(answer).ravel()]

    def assemble(self, question: Question, numbers: Sequence[float]) -> Json:
        return measuring.assemble(_given(question), numbers)

    def tracks(self, question: Question) -> list[Track]:
        return measuring.tracks(_given(question))

    def state_answer(self, question: Question, ends: Sequence[Track]) -> Json:
        return measuring.state_answer(_given(question), ends)

    def worked_answer(self, question: Question) -> str:
        steps, answer = working.work(_given(question))
        return f"{steps}\n{self.write(answer, exact=question.given['task'] == 'T1')}"

    def working_length(self, question: Question) -> int:
        scene = _given(question).scene
        return len(scene.objects) * scene.dimensions * (48 + 24 * scene.steps)

    def columns_refusal(self) -> str | None:
        return columns.refusal(self)

    def columns(self, question: Question) -> Working:
        return columns.work(_given(question), Random(question.id))

    def columns_length(self, question: Question) -> int:
        scene = _given(question).scene
        per_object = columns.CHARACTERS_PER_OBJECT + columns.CHARACTERS_PER_STEP * scene.steps
        return len(scene.objects) * per_object

    def answer_opening(self) -> str:
        return '{"'

    def call_arguments(self, question: Question) -> str | None:
        given = _given(question)
        return None if given.task == "T3" or given.arithmetic else calls.arguments(given)

    def run_call(self, arguments: str) -> Json:
        return calls.run(arguments, self.law)

    def training_length(self) -> int:
        return tracks.TIMES

    def extent(self) -> float:
        return tracks.extent(self)

    def trajectories(self, split: str, count: int) -> Trajectories:
        require_split(split, "trajectories")
        return next(tracks.blocks(self, split, count, size=count))

    def trajectory_blocks(self, split: str, count: int) -> Iterator[Trajectories]:
        return tracks.blocks(self, split, count)

    def state_names(self) -> tuple[str, ...]:
        return ("x", "y", "velocity_x", "velocity_y", "acceleration_x", "acceleration_y")

    def next_observations(self, states: Floats, observations: Floats) -> Floats:
        seconds = observations[:, 2:] * max(self.dt)
        return states[:, :2] + states[:, 2:4] * seconds


def pose(given: Given, split: str) -> Question:
    """Returns the question that states these facts."""
    prompt = arithmetic.prompt(given) if given.arithmetic else tasks.prompt(given)
    return Question(f"{given.task}_{digest(prompt)}", split, prompt, given.model_dump(mode="json"))


def _given(question: Question) -> Given:
    return Given.model_validate(question.given)


def _reworded(question: Question, **changes: Json) -> Question:
    given = _given(question)
    changed = given.model_copy(update=changes)
    return question if changed == given else pose(changed, question.split)


@lru_cache(maxsize=8192)
def _question(world: PointMass, split: str, index: int) -> Question:
    # Neither the law nor the wording takes part in the draw, so all of them share their scenes.
    seed = world.model_copy(update={"law": "stated", "arithmetic_share": 0.0}).item_seed()
    random = Random(f"{seed}/{split}/{index}")
    given = sampling.draw(world, split, random).model_copy(update={"law": world.law})
    question = pose(given, split)
    if split == "train" and random.random() < world.arithmetic_share:
        return world.as_arithmetic(question) or question
    return question
