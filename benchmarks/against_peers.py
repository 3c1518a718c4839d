"""Times Worldlab ("product") and other tools ("peers") in turn, each round in a new process."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.product import WORLD


@dataclass(frozen=True)
class Peer:
    title: str
    script: str
    batch_sizes: tuple[int, ...]
    """Those to try. The first is usually the fastest."""
    is_slow: bool = True
    converts_model: bool = False


@dataclass(frozen=True)
class Benchmark:
    product: str
    """The module that prepares the workload and times Worldlab."""
    task: str
    peers: tuple[Peer, ...]
    """The report's `ratio` and `peer_` fields are those of the first."""


_LM_EVAL = Peer("lm-eval", "hugging_face.py", (64, 16, 256))
_TRL = Peer("TRL", "hugging_face.py", (2, 4, 8))
_OPENVINO = Peer("OpenVINO", "openvino_pipeline.py", (64, 256), is_slow=False, converts_model=True)
_BENCHMARKS = {
    "inference": Benchmark("benchmarks.product", "inference", (_LM_EVAL, _OPENVINO)),
    "lora": Benchmark("benchmarks.product", "lora", (_TRL,)),
    "hybrid_inference": Benchmark(
        "benchmarks.hybrid.product", "inference", (replace(_LM_EVAL, batch_sizes=(16, 64)),)
    ),
    "hybrid_lora": Benchmark(
        "benchmarks.hybrid.product", "lora", (replace(_TRL, batch_sizes=(2, 4)),)
    ),
}
_FROM_WORKLOAD = (
    "parameters",
    "precision",
    "processor",
    "threads",
    "cpu_kernels",
    "tokens_per_item",
)
_BYTES_PER_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class RoundFailed(Exception):
    """Raised when one side's process fails, or is killed for its memory."""


def _call(*command: object) -> Any:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        line = " ".join(map(str, command[1:]))
        raise RoundFailed(f"`{line}` ended with status {done.returncode}.\n{done.stderr[-3000:]}")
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


def _medians(title: str, results: list[Any]) -> tuple[float, float]:
    seconds, peak = (
        median(result["seconds"] for result in results),
        median(map(_gigabytes, results)),
    )
    print(f"Median of {title}: {seconds:.4f} s, peak memory {peak} GB")
    return seconds, peak


def compare(
    name: str, rounds: int, folder: Path, *, precision: str = "auto", quick: bool = False
) -> dict[str, Any]:
    """With `quick`, each peer has only its usual batch size, and a slow one has only one round."""
    benchmark, here = _BENCHMARKS[name], Path(__file__).parent
    task, peers = benchmark.task, benchmark.peers

    def run_product() -> Any:
        return _call(sys.executable, "-m", benchmark.product, task, folder, precision)

    def run_peer(peer: Peer, setting: int | str) -> Any:
        python, script = here / ".peers" / "bin" / "python", here / "peers" / peer.script
        return _call(python, script, task, folder / "work.json", setting)

    def shown(title: str, result: Any) -> Any:
        print(f"{title}: {result['seconds']:.4f} s, {_gigabytes(result)} GB", flush=True)
        return result

    def time_peer(peer: Peer, size: int) -> Any:
        return shown(f"{peer.title}, batch {size}", run_peer(peer, size)) | {"batch_size": size}

    def fastest_trial(peer: Peer) -> Any:
        """A large batch may not fit the memory, which must not cost the other measurements."""
        first, *others = peer.batch_sizes
        trials = [time_peer(peer, first)]
        for size in () if quick else others:
            try:
                trials.append(time_peer(peer, size))
            except RoundFailed as failure:
                print(f"{peer.title}, batch {size}, is left out: {failure}", flush=True)
                failed_sizes[peer].append(size)
        return min(trials, key=lambda trial: trial["seconds"])

    failed_sizes = {peer: list[int]() for peer in peers}
    work = run_product()
    (folder / "work.json").write_text(json.dumps(work))
    theirs, ours = dict[Peer, list[Any]](), []
    for peer in peers:
        if peer.converts_model:
            run_peer(peer, "convert")
        # The winning trial counts as the peer's first round, which can only favour the peer.
        theirs[peer] = [fastest_trial(peer)]
    for number in range(rounds):
        for peer in peers:
            if number and not (quick and peer.is_slow):
                theirs[peer].append(time_peer(peer, theirs[peer][0]["batch_size"]))
        ours.append(shown("Worldlab", run_product()))

    seconds, peak = _medians("Worldlab", ours)
    by_peer, ratios = dict[str, Any](), {}
    for peer, results in theirs.items():
        key, (peer_seconds, peer_peak) = peer.title.lower(), _medians(peer.title, results)
        ratios[key] = round(peer_seconds / seconds, 2)
        by_peer[key] = {
            "peer_batch_size": results[0]["batch_size"],
            "peer_seconds": round(peer_seconds, 4),
            "peer_peak_gb": peer_peak,
        }
        if failed_sizes[peer]:
            by_peer[key]["failed_batch_sizes"] = failed_sizes[peer]
        if task == "inference":
            by_peer[key] |= _agreement(results[-1]["outputs"], ours[-1]["outputs"])

    first = peers[0].title.lower()
    report: dict[str, Any] = {
        "name": name,
        "seconds_per": "item" if task == "inference" else "step",
    }
    report |= {key: work[key] for key in _FROM_WORKLOAD if key in work} | by_peer[first]
    report |= {"product_seconds": round(seconds, 4), "product_peak_gb": peak}
    if limit := work.get("limit_seconds"):
        report |= {"limit_seconds": round(limit, 4), "share_of_limit": round(limit / seconds, 2)}
    return report | {"peers": by_peer, "ratios": ratios, "ratio": ratios[first]}
