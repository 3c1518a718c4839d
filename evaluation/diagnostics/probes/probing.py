"""What the probes of quantities and of states have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from simulators.worlds import World

W = TypeVar("W", bound=World)


@dataclass(frozen=True)
class Probing(Generic[W]):
    world: W
    splits: Sequence[str]
    n: int
    samples: int
    dev_items: int
    random_weights: bool
