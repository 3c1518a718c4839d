"""The orbits world, which gives both trajectories and text questions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from random import Random
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from simulators.kinds import Ability, Several, Span, advanced, digest
from simulators.orbits import kepler, outcomes, systems
from simulators.orbits.systems import MOST_PLANETS, Systems
from simulators.prefix_sets import LabelledPrefixes, TransferTask
from simulators.trajectories import Floats, Trajectories, TrajectoryWorld
from simulators.worlds import (
    SEQUENCES_PER_BLOCK,
    Grade,
    Json,
    Question,
    QuestionWorld,
    require_split,
)

Positive = Annotated[float, Field(ge=1e-3, le=1000)]

_PAPER_AXIS, _PAPER_EXTENT = 32.0, 50.0
_TOKENS_PER_ANSWER = 20


class Orbits(TrajectoryWorld, QuestionWorld):
    """Planets circle a star. Networks read their positions; prompted models infer the force."""

    kind: Literal["orbits"] = "orbits"
    title = "Orbits"
    version = 1
    scorer_version = 2
    offers = QuestionWorld.offers | {Ability.TRAJECTORIES, Ability.ORBITS, Ability.TRANSFER}
    baselines: ClassVar[Collection[str]] = {
        "mean": "answers with the mean of the revealed forces",
        "inverse_square": "fits an inverse square to the revealed forces",
    }
    informed_baselines: ClassVar[tuple[str, ...]] = ("inverse_square",)
    measures = outcomes.MEASURES
    error_meaning = "the mean of |answer − gold| / gold over the steps that were not revealed"
    markers = 2
    transfer_tasks: ClassVar[Mapping[str, TransferTask]] = {
        "energy": TransferTask("Energy", numeric=True),
        "angular_momentum": TransferTask("Angular momentum", numeric=True),
    }
    stride = 2
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {},
        "inner": {"axis": (1.0, 2.0), "intervals": (0.05,), "offset": 0.0},
        "paper": {"planets": (1, MOST_PLANETS), "length": 1000, "prompt_steps": 450},
    }

    preset: Literal["small", "inner", "paper"] = "small"
    """`small` has the orbits of Vafa et al. in short sequences; in `inner` each step is visibly
    curved.
    """
    planets: Span[Annotated[int, Field(ge=1, le=MOST_PLANETS)]] = advanced((1, 1))
    """Fewest and most planets in a pretraining sequence. Diagnostics use one."""
    length: int = advanced(64, ge=32, le=4000)
    """The number of positions in a sequence. Each time step lists every planet and then the star.
    """
    axis: Span[Positive] = advanced((0.3, _PAPER_AXIS))
    """Least and greatest semi-major axis, in AU."""
    intervals: Several[Positive] = advanced((0.0189, 0.486), min_length=1, max_length=10)
    """Years between observations; each sequence has one of them."""
    offset: float = advanced(1.0, ge=0, le=100)
    """The standard deviation of a system's centre, in AU."""
    prompt_steps: int = advanced(60, ge=2 * outcomes.REVEALED, le=1000)
    """Steps into which one orbit is cut, in a question for prompted models."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("planets", "axis"):
            low, high = getattr(self, name)
            if low > high:
                raise ValueError(f"{name}: the lowest value comes first, but {low} > {high}")
        return self

    def test_splits(self) -> tuple[str, ...]:
        return ("id",)

    def training_length(self) -> int:
        return self.length

    def extent(self) -> float:
        return max(self.axis[1] * _PAPER_EXTENT / _PAPER_AXIS, self.axis[1] + 3 * self.offset)

    def _systems(
        self, stream: str, count: int, block_size: int, planets: tuple[int, int] = (1, 1)
    ) -> Iterator[Systems]:
        ranges = planets, self.axis, self.intervals, self.offset
        return systems.draw(stream, count, block_size, *ranges)

    def sequence_blocks(self, split: str, count: int) -> Iterator[list[Floats]]:
        for drawn in self._systems(split, count, SEQUENCES_PER_BLOCK, self.planets):
            yield systems.sequences(drawn, self.length, max(self.intervals))

    def trajectory_blocks(self, split: str, count: int) -> Iterator[Trajectories]:
        return map(self._trajectories, self._systems(split, count, SEQUENCES_PER_BLOCK))

    def observations_with_states(self, split: str, count: int) -> Iterator[tuple[Floats, Floats]]:
        """Tests use one planet. A training sequence may have several, or end before the star."""
        if split == "id" or (self.planets == (1, 1) and self.length % 2 == 0):
            yield from super().observations_with_states(split, count)
            return
        for drawn in self._systems(split, count, SEQUENCES_PER_BLOCK, self.planets):
            observed = systems.sequences(drawn, self.length, max(self.intervals))
            yield from zip(observed, systems.sequence_states(drawn, self.length), strict=True)

    def trajectories(self, split: str, count: int) -> Trajectories:
        require_split(split, "trajectories")
        return self._trajectories(next(self._systems(split, count, block_size=count)))

    def _trajectories(self, drawn: Systems) -> Trajectories:
        return systems.trajectories(drawn, self.length // 2, max(self.intervals))

    def solar_system(self) -> Trajectories:
        """Returns the eight planets, each alone with the sun, at the longest interval."""
        longest = max(self.intervals)
        return systems.trajectories(systems.solar_system(longest), self.length // 2, longest)

    def state_names(self) -> tuple[str, ...]:
        return ("x", "y", "velocity_x", "velocity_y", "log_planet_mass", "star_mass")

    def next_observations(self, states: Floats, observations: Floats) -> Floats:
        position, velocity, mass = _relative_motion(states)
        years = observations[:, 2] * max(self.intervals)
        # The star moves too, so the planet makes only the star's share of the relative motion.
        moved = (kepler.advance(position, velocity, mass, years) - position) * states[:, 5] / mass
        return np.asarray(observations[:, :2] + np.column_stack([moved.real, moved.imag]))

    def probe_groups(self) -> Mapping[str, tuple[str, ...]]:
        """Returns two groups, as a network may represent Newton's force or Kepler's ellipse."""
        return {
            "force_r2": ("acceleration", "acceleration_x", "acceleration_y"),
            "ellipse_r2": ("major_axis", "minor_axis", "eccentricity_x", "eccentricity_y"),
        }

    def transfer_set(self, task: str, split: str, count: int) -> LabelledPrefixes:
        orbits = self.trajectories(split, count)
        return LabelledPrefixes(
            orbits.prefixes(orbits.every_time()),
            orbits.at(orbits.every_time(), task),
            rule=lambda states: kepler.conserved(*_relative_motion(states))[task][:, None],
        )

    def _orbit(self, stream: str) -> tuple[list[list[float]], list[float]]:
        """Returns the printed positions, with the star at the origin, and the true forces."""
        [drawn] = systems.draw(stream, 1, 1, (1, 1), self.axis, self.intervals, 0)
        # The question covers a whole orbit, since the force is nearly constant along a short arc.
        years = np.sqrt(drawn.elements.axis**3 / drawn.elements.star_mass)
        drawn = replace(drawn, interval=years / self.prompt_steps)
        orbit = systems.trajectories(drawn, self.prompt_steps, 1)
        places = orbit.states[0, :, :2].round(2) + 0.0
        return places.tolist(), orbit.quantities["force"].ravel().tolist()

    def question_at(self, split: str, index: int) -> Question:
        stream = f"{split}/{index}"
        places, forces = self._orbit(stream)
        steps = sorted(Random(stream).sample(range(len(places)), outcomes.REVEALED))
        revealed = {str(step): float(f"{forces[step]:.4g}") for step in steps}
        prompt = outcomes.prompt(places, revealed)
        given = {"stream": stream, "places": places, "revealed": revealed}
        return Question(f"O{index}_{digest(prompt)}", split, prompt, given)

    def solve(self, question: Question) -> Json:
        return self._orbit(question.given["stream"])[1]

    def guess(self, baseline: str, question: Question) -> Json:
        return outcomes.guess(baseline, question.given)

    def write(self, answer: Json, *, exact: bool = False) -> str:
        return outcomes.write(answer, exact=exact) if isinstance(answer, list) else str(answer)

    def grade(self, question: Question, text: str, tolerance: float) -> Grade:
        return outcomes.grade(question.given, self.solve(question), text, tolerance)

    def answer_length(self, question: Question) -> int:
        return 500 + _TOKENS_PER_ANSWER * self.prompt_steps

    def sketch(self, given: dict[str, Json], prediction: Json) -> dict[str, Json]:
        return outcomes.sketch(given, self._orbit(given["stream"])[1], prediction)

    def sketch_answer(
        self, given: dict[str, Json], prediction: Json, tolerance: float | None
    ) -> dict[str, Json]:
        return outcomes.with_tolerance(self.sketch(given, prediction), tolerance or 0)


def _relative_motion(states: Floats) -> tuple[kepler.Numbers, kepler.Numbers, Floats]:
    """Returns the planet's position and velocity relative to its star, and their total mass."""
    x, y, velocity_x, velocity_y, log_planet_mass, star_mass = states.T
    return x + 1j * y, velocity_x + 1j * velocity_y, np.exp(log_planet_mass) + star_mass
