"""The parameters of the point-mass world."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from simulators.kinds import Parameters, Several, Span, advanced
from simulators.point_mass.tasks import Law, Task

# Order and repetition in a list of choices must not change the world's identity.
_AS_SET = AfterValidator(lambda values: tuple(sorted(set(values))))
Dimension = Annotated[int, Field(ge=1, le=2)]
ObjectCount = Annotated[int, Field(ge=1, le=8)]
StepCount = Annotated[int, Field(ge=1, le=200)]
Positive = Annotated[float, Field(ge=1e-3, le=1e6)]


class PointMassSettings(Parameters):
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "full": {},
        "simple": {
            "tasks": ("T1",),
            "dimensions": (1,),
            "dt": (0.1,),
            "wall_share": 0.0,
            "units": ("cm/s",),
        },
    }

    preset: Literal["full", "simple"] = "full"
    """`simple` can be learned in minutes on two CPU cores; `full` has all three tasks."""
    objects: Span[ObjectCount] = (1, 2)
    """Fewest and most objects in a scene."""
    law: Law = "stated"
    """The prompt gives the update rule (`stated`), omits the force law (`hidden`), or states
    a = F/m², by which the gold is then computed (`altered`). The three share their scenes.
    """
    arithmetic_share: float = advanced(0.0, ge=0, lt=1)
    """Share of the `train` items that are worded as bare arithmetic, so that a trained model knows
    both wordings of the diagnostic `arithmetic`. It changes no other split.
    """
    tasks: Annotated[Several[Task], _AS_SET] = advanced(("T1", "T2", "T3"), min_length=1)
    """T1 asks for the state, T2 for momentum or energy, T3 for a force."""
    dimensions: Annotated[Several[Dimension], _AS_SET] = advanced((1, 2), min_length=1)
    """1, 2 or both."""
    steps: Span[StepCount] = advanced((1, 5))
    """Fewest and most Euler steps."""
    dt: Annotated[Several[Positive], _AS_SET] = advanced(
        (0.05, 0.1, 0.2), min_length=1, max_length=20
    )
    """Step lengths to choose from, in seconds."""
    mass: Span[Positive] = advanced((0.5, 5.0))
    """Least and greatest mass, in kg."""
    position: float = advanced(10.0, ge=1, le=1e6)
    """Greatest starting coordinate, in m. Walls stand 2 m beyond it."""
    velocity: Positive = advanced(10.0)
    """Greatest velocity component, in m/s."""
    force: float = advanced(20.0, ge=0, le=1e6)
    """Greatest force component, in N."""
    wall_share: float = advanced(0.1, ge=0, le=1)
    """Share of scenes that have walls."""
    units: Annotated[Several[Literal["cm", "cm/s", "g", "kN", "km/h"]], _AS_SET] = advanced(
        ("cm", "cm/s", "g", "kN", "km/h")
    )
    """Non-SI units. A quantity that has one is printed in it a quarter of the time."""
    ood_steps: Span[StepCount] = advanced((10, 30))
    """Fewest and most steps in `ood_hor`."""
    ood_objects: Span[ObjectCount] = advanced((3, 5))
    """Fewest and most objects in `ood_obj`."""

    @model_validator(mode="after")
    def _check_spans(self) -> Self:
        for name in ("objects", "steps", "mass", "ood_steps", "ood_objects"):
            low, high = getattr(self, name)
            if low > high:
                raise ValueError(f"{name}: the lowest value comes first, but {low} > {high}")
        for name in ("steps", "objects"):
            most = getattr(self, name)[1]
            if getattr(self, f"ood_{name}")[0] <= most:
                raise ValueError(
                    f"ood_{name}: must start above {most}, the most {name} in distribution"
                )
        return self
