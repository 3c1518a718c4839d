"""Figures from PhiLLM's project page (Northeastern University). We did not measure them."""

from typing import NamedTuple


class Reported(NamedTuple):
    percent: float
    n: int
    position_mae: float


PHILLM: dict[str, dict[str, Reported | None]] = {
    "Qwen3.5-0.8B": {"Zero-shot": Reported(6.7, 30, 14.6), "LoRA": None},
    "Qwen3.5-2B": {"Zero-shot": Reported(8, 50, 13.5), "LoRA": Reported(38, 50, 0.82)},
    "Qwen3.5-4B": {"Zero-shot": Reported(0, 30, 1.99), "LoRA": Reported(42, 50, 0.77)},
    "Qwen3.5-9B": {"Zero-shot": Reported(10, 50, 11.4), "LoRA": Reported(24, 50, 0.83)},
    "Qwen3.5-27B": {"Zero-shot": Reported(3.3, 30, 5.21), "LoRA": Reported(20, 30, 1.66)},
}
