"""Writes worked solutions as column arithmetic, for networks that read one character at a time.

docs/size-and-method.md explains the format line by line. Its numbers have a fixed width and begin
with the lowest digit, so each digit follows from a few digits at fixed offsets. Every line restates
the whole state, so a long horizon looks like a short one.

The prompt and the answer are the world's own, but the working chooses its units of length, mass and
time at random. Scenes with small numbers so fill every column, and make the count of steps borrow.
"""

import math
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from simulators.extras import Working
from simulators.kinds import UserError
from simulators.point_mass import tasks
from simulators.point_mass.scene import Body
from simulators.point_mass.settings import PointMassSettings
from simulators.point_mass.tasks import Given
from simulators.point_mass.units import IN_SI

_DT = 0.1
_COLUMNS, _DECIMALS = 7, 3
# Metres, decimetres and centimetres. Letters are easier to copy than yet more digits.
_LENGTH_UNITS = "MDC"
# Greedy decoding takes the likeliest choice, which is metres and a tick of one.
_SHIFTS = (0, 0, 0, 1, 2, 2)
_CLOCKS = {"plain": 0.35, "tens": 0.15, "more decimals": 0.15, "random": 0.35}
_SHARE_OF_OTHER_MASS_UNITS = 0.25
_LIGHTEST, _HEAVIEST = 0.35, 9.9
_MOST_TICKS, _LONGEST_TICK = 80, 15
CHARACTERS_PER_OBJECT, CHARACTERS_PER_STEP = 172, 32


def refusal(world: PointMassSettings) -> str | None:
    """Returns why this working cannot describe the world's scenes, or None if it can."""
    lightest, heaviest = world.mass
    requirements = {
        "tasks: T1": world.tasks == ("T1",),
        "dimensions: 1": world.dimensions == (1,),
        f"dt: {_DT}": world.dt == (_DT,),
        "wall_share: 0": not world.wall_share,
        "units without kN and km/h": not {"kN", "km/h"} & set(world.units),
        f"mass: {_LIGHTEST} to {_HEAVIEST}": _LIGHTEST <= lightest <= heaviest <= _HEAVIEST,
        f"at most {_MOST_TICKS} steps": world.steps[1] <= _MOST_TICKS,
    }
    missing = [name for name, is_met in requirements.items() if not is_met]
    return f"it needs a world with {', '.join(missing)}, like `simple`" if missing else None


@dataclass
class _Page:
    text: str = ""
    unscored: list[tuple[int, int]] = field(default_factory=list)

    def write(self, text: str, scored: bool = True) -> None:
        if not scored:
            self.unscored.append((len(self.text), len(self.text) + len(text)))
        self.text += text

    def pad_to(self, length: int) -> None:
        self.text = self.text.ljust(length)


def work(given: Given, random: Random) -> Working:
    """Returns the working of a scene without contacts, and then the answer that it reaches."""
    motion = tasks.trajectory(given)
    forces = [abs(body.force[0]) for body in given.scene.objects]
    largest = max(2 * abs(motion.positions).max(), 2 * abs(motion.velocities).max(), *forces)
    # Ten's complement leaves half of the columns' range to each sign.
    spare_columns = _COLUMNS - _DECIMALS - len(str(int(largest + 2)))
    if spare_columns < 0:
        raise UserError(
            "method.working: columns hold positions and velocities below 5,000 and forces below "
            "10,000, and this world's are larger"
        )
    shift = min(random.choice(_SHIFTS), spare_columns)
    page, (listed, position, velocity) = _Page(), tasks.answer_keys(given)
    ends = [_work_body(page, given, index, shift, random) for index in range(len(forces))]
    bodies = ",".join(
        f'{{"id":"{body.id}","{position}":[{_in_json(x, shift)}],'
        f'"{velocity}":[{_in_json(v, shift)}]}}'
        for body, (x, v) in zip(given.scene.objects, ends, strict=True)
    )
    page.write(f'{{"{listed}":[{bodies}]}}')
    return Working(page.text, tuple(page.unscored))


def _work_body(
    page: _Page, given: Given, index: int, shift: int, random: Random
) -> tuple[int, int]:
    """Writes one object's lines, and returns its final position and velocity as integers."""
    body, units, steps = given.scene.objects[index], given.units[index], given.scene.steps
    decimals, unit = _DECIMALS + shift, _LENGTH_UNITS[shift]

    def read(label: str, value: float, printed_in: str, decimals: int, scored: bool = True) -> str:
        """Writes and returns a number's digits, after how many of its printed decimals to read."""
        printed_decimals = decimals + round(math.log10(IN_SI[printed_in]))
        digits = str(_truncated(value, decimals))[::-1].ljust(printed_decimals + 1, "0")
        page.write(f"{label}{printed_decimals}:")
        page.write(digits + ("-" if value < 0 else " "), scored)
        return digits

    clock = _choose_clock(steps, random)
    tick, ticks = clock.tick, clock.ticks
    # In the world's units, every force of 10 N or more begins with 1, and a network would guess it.
    factor = _choose_mass_factor(body, shift, random) if given.inertia(body) == body.mass else 1
    start = len(page.text)
    page.write(_register(-tick, 2))
    read("k", clock.heading, "m", clock.decimals, scored=clock.decimals > 0 or tick == 1)
    page.pad_to(start + 10)
    read("m", body.mass * factor, units["mass"], 3, scored=factor == 1)
    page.pad_to(start + 18)
    read(f"{unit}x", body.position[0], units["position"], decimals)
    page.pad_to(start + 30)
    # Otherwise a network would take any large velocity to be in cm/s, as it is in training.
    page.write(f"v9:{_first_letter(given, index)}")
    read(unit, body.velocity[0], units["velocity"], decimals)
    page.pad_to(start + 45)
    force = read(f"{unit}F", body.force[0] * factor, units["force"], decimals, scored=factor == 1)
    mass, inertia = body.mass * factor, given.inertia(body) * factor
    division, kick = _divide(force, mass, inertia, is_negative=body.force[0] < 0)
    page.write(division)
    page.pad_to(start + 117)
    page.write("\n")

    x, v = (_signed(_truncated(n[0], decimals), n[0]) for n in (body.position, body.velocity))
    for step in range(steps + 1):
        page.write(f"{_register(-tick, 2)} ")
        page.write(_register(ticks, 2), scored=step > 0 or clock.decimals <= 1)
        page.write(f" {_register(x)} {_register(v)} {_register(kick)}{unit}\n")
        if step < steps:
            x, v, ticks = x + v // 10, v + kick, ticks - tick
    return x, v


class _Clock(NamedTuple):
    """A unit of time. The working ends once no ticks remain."""

    tick: int
    """The ticks that one step takes."""
    ticks: int
    """The ticks to count down. Any count within the last step's ticks is right."""
    heading: int
    """What the first line gives, which is the number of steps or else `ticks`."""
    decimals: int
    """How many decimals of `heading` are written."""


def _choose_clock(steps: int, random: Random) -> _Clock:
    """Chooses among clocks that together exercise the reading, the copying and the countdown."""
    [choice] = random.choices(list(_CLOCKS), list(_CLOCKS.values()))
    longest = min(_LONGEST_TICK, _MOST_TICKS // steps)
    if choice == "plain" or longest < 2:
        return _Clock(1, steps, steps, 0)
    if choice == "tens" and longest >= 10:
        return _Clock(10, 10 * steps, steps, 1)
    tick = random.choice([tick for tick in range(2, longest + 1) if tick != 10])
    ticks = steps * tick - random.randrange(tick)
    if choice == "random":
        return _Clock(tick, ticks, ticks, 0)
    return _Clock(tick, ticks, steps, random.randint(2, 3))


def _choose_mass_factor(body: Body, shift: int, random: Random) -> float:
    """Returns by how much another unit of mass multiplies both the mass and the force."""
    largest_force = 0.99 * 10 ** (_COLUMNS - _DECIMALS - shift)
    most = min(_HEAVIEST / body.mass, largest_force / (abs(body.force[0]) + 1))
    return max(1, most) ** random.random() if random.random() < _SHARE_OF_OTHER_MASS_UNITS else 1


def _first_letter(given: Given, index: int) -> str:
    """Returns the character with which the prompt's unit of velocity begins, if it has one."""
    unit = given.units[index]["velocity"]
    return ("/" if IN_SI[unit] != 1 else " ") if given.arithmetic else unit[0]


def _divide(force_digits: str, mass: float, inertia: float, is_negative: bool) -> tuple[str, int]:
    """Returns the division of the force's leading digits, and the velocity's change in a step.

    It adds logarithms, because three tables of one number are learned far sooner than one of two.
    The quotient is then repeated lowest digit first. It follows the force's digits at a fixed
    distance, and so lands in the right columns whatever the force's size.
    """
    leading, sign = force_digits[:-4:-1], "-" if is_negative else " "
    first, second = (round(100 * math.log10(n)) for n in (max(1, int(leading)), 100 / inertia))
    quotient = int(float(f"{10 ** ((first + second) / 100 - 1):.3g}"))
    kick = _signed(quotient * 10 ** len(force_digits) // 10**5, -is_negative)
    # The terms stand as far before their sum as a velocity and its change do before the next
    # velocity, so a network can use the addition that it learns from every line of state.
    terms = f"{first:03d} {_register(first, 3)} {second:03d} {_register(second, 3)}"
    return (
        f"{leading}/{_truncated(mass, 3) // 10:03d} {terms:33}= "
        f"{_register(first + second, 3)} {quotient:05d}  {_register(quotient, 5)}{sign}"
    ), kick


def _truncated(value: float, decimals: int) -> int:
    """Returns the digits of a magnitude up to this decimal, despite binary rounding errors."""
    return int(round(abs(value) * 10**decimals, 6))


def _signed(magnitude: int, like: float) -> int:
    """Negates by taking each digit from nine, which needs no carry and errs by one last digit."""
    return -magnitude - 1 if like < 0 else magnitude


def _register(number: int, columns: int = _COLUMNS) -> str:
    """Writes an integer lowest digit first, in ten's complement."""
    return f"{number % 10**columns:0{columns}d}"[::-1]


def _in_json(number: int, shift: int) -> str:
    sign, magnitude = ("-", -number - 1) if number < 0 else (" ", number)
    return f"{sign}0.{magnitude:0{_COLUMNS}d}e{_COLUMNS - _DECIMALS - shift}"
