"""Times Worldlab ("product") and another tool ("peer") in turn, each round in a new process."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.product import WORLD

_PEERS = {"inference": ("lm-eval", (16, 64, 256)), "lora": ("TRL", (2, 4, 8))}
_BYTES_PER_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


def _call(*command: object) -> Any:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def _gigabytes(result: Any) -> float:
    return round(float(result["peak"]) * _BYTES_PER_PEAK_UNIT / 1e9, 2)


def _agreement(peer: list[str], product: list[str]) -> dict[str, Any]:
    """Returns how many outputs are identical, and each side's correct answers per tolerance."""
    questions = WORLD.questions("id", len(peer))

    def correct(outputs: list[str]) -> dict[float, int]:
        errors = [WORLD.grade(q, text, 0).error for q, text in zip(questions, outputs, strict=True)]
        return {t: sum(e is not None and e <= t for e in errors) for t in (0.05, 0.2, 0.5)}

    same = sum(theirs == ours for theirs, ours in zip(peer, product, strict=True))
    return {"identical": same, "peer_correct": correct(peer), "product_correct": correct(product)}


def compare(name: str, rounds: int, folder: Path) -> dict[str, Any]:
    title, settings = _PEERS[name]
    peer_python = Path(__file__).with_name(".peers") / "bin" / "python"

    def product() -> Any:
        return _call(sys.executable, "-m", "benchmarks.product", name, folder)

    def peer(setting: int) -> Any:
        script = Path(__file__).with_name("peer.py")
        result = _call(peer_python, script, name, folder / "work.json", setting)
        print(
            f"{title}, batch {setting}: {result['seconds']:.4f} s, {_gigabytes(result)} GB",
            flush=True,
        )
        return result

    work = product()
    (folder / "work.json").write_text(json.dumps(work))
    trials = {setting: peer(setting) for setting in settings}
    best = min(trials, key=lambda setting: trials[setting]["seconds"])
    # The winning trial counts as the peer's first round, which can only favour the peer.
    results: dict[str, list[Any]] = {"peer": [trials[best]], "product": []}
    for number in range(rounds):
        if number:
            results["peer"].append(peer(best))
        results["product"].append(product())
        print(f"Worldlab: {results['product'][-1]['seconds']:.4f} s", flush=True)

    report = {"name": name, "seconds_per": "item" if name == "inference" else "step"}
    report |= {key: work[key] for key in ("precision", "threads", "tokens_per_item")}
    seconds = {
        side: median(result["seconds"] for result in side_results)
        for side, side_results in results.items()
    }
    figures: dict[str, Any] = {"peer_batch_size": best}
    for side, side_results in results.items():
        peak = median(map(_gigabytes, side_results))
        print(f"Median of the {side}: {seconds[side]:.4f} s, peak memory {peak} GB")
        figures |= {f"{side}_seconds": round(seconds[side], 4), f"{side}_peak_gb": peak}
    if name == "inference":
        figures |= _agreement(*(side_results[-1]["outputs"] for side_results in results.values()))
    figures["limit_seconds"] = round(work["limit_seconds"], 4)
    figures["share_of_limit"] = round(work["limit_seconds"] / seconds["product"], 2)
    return report | figures | {"ratio": round(seconds["peer"] / seconds["product"], 2)}
