"""Point masses as a world that poses questions."""

import json
from functools import lru_cache
from random import Random
from typing import Literal

from simulators.kinds import digest
from simulators.point_mass import grading, sampling, tasks
from simulators.point_mass.engine import simulate
from simulators.point_mass.settings import PointMassSettings
from simulators.point_mass.tasks import Given
from simulators.point_mass.units import four_digits
from simulators.worlds import Grade, Json, Question, QuestionWorld


class PointMass(PointMassSettings, QuestionWorld):
    """Balls under constant forces, stepped by explicit Euler, asked about in plain language."""

    kind: Literal["point_mass"] = "point_mass"
    title = "Point masses"
    version = 1
    baselines = ("copy", "coast")
    measures = ("position_mae", "velocity_mae")

    def label(self) -> str:
        usual = PointMass(preset=self.preset).model_dump()
        changes = [
            f"{name} {', '.join(map(str, dict.fromkeys(value))) if isinstance(value, tuple) else value}"
            for name, value in self.model_dump().items()
            if value != usual[name]
        ]
        return " · ".join([self.title, self.preset, *changes])

    def test_splits(self) -> tuple[str, ...]:
        splits = ("id", "ood_mag", "ood_hor", "ood_obj")
        return splits if self.tasks == ("T3",) else (*splits, "ood_col")

    def question(self, split: str, index: int) -> Question:
        return _question(self, split, index)

    def solve(self, question: Question) -> Json:
        return tasks.solve(Given.model_validate(question.given))

    def guess(self, baseline: str, question: Question) -> Json:
        return tasks.guess(baseline, Given.model_validate(question.given))

    def write(self, answer: Json, *, exact: bool = False) -> str:
        def vector(values: list[float]) -> str:
            return f"[{','.join(map(json.dumps if exact else four_digits, values))}]"

        if "value" in answer:
            return f'{{"value":{vector(answer["value"])}}}'
        bodies = ",".join(
            f'{{"id":{json.dumps(body["id"])},"position":{vector(body["position"])},'
            f'"velocity":{vector(body["velocity"])}}}'
            for body in answer["objects"]
        )
        return f'{{"objects":[{bodies}]}}'

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        return grading.grade(Given.model_validate(question.given), text, tolerance)

    def answer_length(self, question: Question) -> int:
        given = Given.model_validate(question.given)
        bodies = len(given.scene.objects) if given.task == "T1" else 1
        return 32 + bodies * (24 + 24 * given.scene.dimensions)

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json]:
        facts = Given.model_validate(given)
        scene = facts.scene
        if facts.task == "T3":
            forces = tasks.inferred_forces(facts)
            bodies = [body.model_copy(update={"force": forces[body.id]}) for body in scene.objects]
            scene = scene.model_copy(update={"objects": bodies})
        positions = simulate(scene).positions
        on_line = scene.dimensions == 1
        times = [step * scene.dt for step in range(scene.steps + 1)]

        def series(name: str, group: int, path: list[list[float]], style: str) -> Json:
            x = times[-len(path) :] if on_line else [point[0] for point in path]
            y = [point[-1] for point in path]
            return {"name": name, "x": x, "y": y, "style": style, "group": group}

        paths = [
            series(f"{body.id} true", index, positions[:, index].tolist(), "path")
            for index, body in enumerate(scene.objects)
        ]
        predicted = [
            series(f"{body['id']} predicted", index, [body["position"]], "cross")
            for index, body in enumerate((prediction or {}).get("objects", []))
        ]
        return {
            "title": "True trajectory" + (" and predicted position" if predicted else ""),
            "x_title": "time (s)" if on_line else "x (m)",
            "y_title": "position (m)" if on_line else "y (m)",
            "series": paths + predicted,
        }


@lru_cache(maxsize=8192)
def _question(world: PointMass, split: str, index: int) -> Question:
    given = sampling.draw(world, split, Random(f"{world.fingerprint()}/{split}/{index}"))
    prompt = tasks.prompt(given)
    return Question(f"{given.task}_{digest(prompt)}", split, prompt, given.model_dump(mode="json"))
