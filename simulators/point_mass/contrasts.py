"""Changes one stated number of a scene, for interventions that patch one prompt into another."""

from random import Random

from pydantic import ValidationError

from simulators.point_mass import tasks
from simulators.point_mass.settings import PointMassSettings
from simulators.point_mass.tasks import Given
from simulators.point_mass.units import Printed


def with_one_change(settings: PointMassSettings, given: Given, random: Random) -> Given | None:
    """Draws one number of one object again, from its range in distribution.

    Returns None if the objects then overlap, or if the change causes or prevents a contact.
    """
    ranges = {"mass": settings.mass}
    if given.task != "T3":  # whose two stated states would contradict any other change
        limits = {name: getattr(settings, name) for name in ("position", "velocity", "force")}
        ranges |= {name: (-limit, limit) for name, limit in limits.items()}
    values = given.model_dump(mode="json")
    index, name = random.randrange(len(given.units)), random.choice(list(ranges))
    [number] = Printed.from_si([random.uniform(*ranges[name])], given.units[index][name]).in_si()
    body = values["scene"]["objects"][index]
    if name == "mass":
        body[name] = number
    else:
        body[name][random.randrange(given.scene.dimensions)] = number
    try:
        changed = Given.model_validate(values)
    except ValidationError:
        return None
    before, after = (bool(tasks.trajectory(facts).contacts) for facts in (given, changed))
    return changed if before == after else None
