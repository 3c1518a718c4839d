"""Figures from PhiLLM's project page (Northeastern University). We did not measure them."""

from simulators.published import Published, PublishedFigure

_2B = "Qwen3.5-2B"


def _figure(percent: float, n: int, position_mae: float) -> PublishedFigure:
    return PublishedFigure(f"{percent}%", f"n = {n} · position MAE {position_mae}")


PHILLM = Published(
    source="PhiLLM",
    caveat="In-distribution accuracy from the project's page; out of distribution it was 0% "
    "wherever measured. Its items and scorer differ from ours, so the figures cannot be compared "
    "directly.",
    methods=("Zero-shot", "LoRA"),
    figures={
        "Qwen3.5-0.8B": (_figure(6.7, 30, 14.6), None),
        "Qwen3.5-2B": (_figure(8, 50, 13.5), _figure(38, 50, 0.82)),
        "Qwen3.5-4B": (_figure(0, 30, 1.99), _figure(42, 50, 0.77)),
        "Qwen3.5-9B": (_figure(10, 50, 11.4), _figure(24, 50, 0.83)),
        "Qwen3.5-27B": (_figure(3.3, 30, 5.21), _figure(20, 30, 1.66)),
    },
    further=(
        (
            "Probes, before → after LoRA",
            _2B,
            "R² 0.19 → 0.56 for momentum, and 0.23 → 0.51 for the final velocity",
        ),
        ("Probe-guided LoRA", _2B, "22% in distribution, and 0% outside it (n = 50)"),
        ("Linear head", _2B, "0–2% in distribution (n = 50)"),
        ("Selective <sim>", _2B, "16% in distribution (n = 50); it never learned to call"),
        (
            "Kernel edit",
            "Qwen3.5-0.8B",
            "No change: 8% in distribution, and 0% at larger magnitudes",
        ),
        (
            "Law module",
            "none",
            "100% on T1, in distribution and at larger magnitudes. "
            "It leaves T2 and T3 unanswered, so 64% of the mix",
        ),
        ("Law module, shuffled", "none", "0%"),
        ("Weight reading", "a language model", "A pilot, with no figure"),
        ("Oracle", "none", "We have no figure from the page"),
    ),
)
