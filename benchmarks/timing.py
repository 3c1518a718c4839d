"""Times a baseline implementation and Worldlab's in alternating rounds."""

import time
from collections.abc import Callable
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def race(
    baseline: Callable[[], T], product: Callable[[], T], rounds: int
) -> tuple[T, T, dict[str, float]]:
    """Returns each side's result, and their median times in seconds with the speed-up."""
    sides, results = {"baseline": baseline, "product": product}, {}
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side, work in sides.items():
            start = time.perf_counter()
            results[side] = work()
            seconds[side].append(time.perf_counter() - start)
            print(f"{side}: {seconds[side][-1]:.2f} s", flush=True)
    slow, fast = map(median, seconds.values())
    times = {"baseline_seconds": round(slow, 3), "product_seconds": round(fast, 3)}
    return results["baseline"], results["product"], times | {"ratio": round(slow / fast, 1)}
