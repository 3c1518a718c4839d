"""Asks a model to predict one scene at every horizon, for the demo page."""

from typing import Self

from pydantic import ValidationError, model_validator

from evaluation.asking import grade_reply
from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.protocols import Answerer
from evaluation.specs import ModelSpec, RunSpec
from simulators.kinds import Parameters, UserError
from simulators.point_mass.scene import Scene
from simulators.point_mass.tasks import Given, Law
from simulators.point_mass.units import UNITS, Printed
from simulators.point_mass.world import PointMass, pose
from simulators.worlds import Json, Question, World

MAX_OBJECTS, MAX_STEPS = 8, 30


class ForecastScene(Parameters):
    """A scene that fits a prompt, and the questions about its future."""

    scene: Scene

    @model_validator(mode="after")
    def _fits_a_prompt(self) -> Self:
        bodies, walls = self.scene.objects, self.scene.walls
        if not 1 <= self.scene.steps <= MAX_STEPS:
            raise ValueError(f"scene.steps: a model can be asked for 1 to {MAX_STEPS} steps")
        if len(bodies) > MAX_OBJECTS:
            raise ValueError(f"scene.objects: a model can be asked about {MAX_OBJECTS} at most")
        if len({body.radius for body in bodies}) > 1:
            raise ValueError("scene.objects: a prompt states one radius for all")
        if walls and len(set(zip(walls.low, walls.high, strict=True))) > 1:
            raise ValueError("scene.walls: a prompt states the same walls for each axis")
        return self

    def questions(self, law: Law = "stated") -> list[Question]:
        """Returns a question for each horizon, whose answer follows from the rounded numbers."""
        units = {quantity: choices[0] for quantity, choices in UNITS.items()}
        scene = self.scene.model_dump()
        for index, body in enumerate(scene["objects"]):
            body["mass"] = [body["mass"]]
            body |= {name: Printed.from_si(body[name], units[name]).in_si() for name in units}
            body |= {"id": f"o{index}", "mass": body["mass"][0]}
        try:
            scenes = [Scene(**scene | {"steps": k + 1}) for k in range(self.scene.steps)]
        except ValidationError:
            raise UserError(
                "Two objects touch, or one touches a wall. Step on, then ask."
            ) from None
        object_units = (units,) * len(self.scene.objects)
        return [
            pose(Given(task="T1", scene=s, units=object_units, asks="state", law=law), "demo")
            for s in scenes
        ]

    def ask(self, answerer: Answerer, tested_in: World | None = None) -> list[Json]:
        """Returns the prompt, output, correct answer and grade for each horizon.

        The prompts state or hide the law as they did in the world where the model was tested.
        """
        law = tested_in.law if isinstance(tested_in, PointMass) else "stated"
        if law == "altered":
            raise UserError(
                "The demo's scenes move by a = F/m, but this run's `law` is altered. "
                "Choose a run whose law is stated or hidden."
            )
        world, questions = PointMass(), self.questions(law)
        return [
            {"prompt": reply.prompt, "output": reply.text, "gold": world.solve(question)}
            | vars(grade_reply(world, question, reply, Accuracy().tolerance))
            for question, reply in zip(questions, answerer.answer(questions), strict=True)
        ]


class Forecast(ForecastScene):
    model: ModelSpec

    def spec(self) -> RunSpec:
        return RunSpec(world=PointMass(), model=self.model)
