"""Times one round of Worldlab, with its runner and store.

The command is `python -m benchmarks.product NAME DIR [PRECISION]`. If DIR does not hold work.json
yet, it instead prints the workload that both sides will run.
"""

import json
import platform
import re
import resource
import sys
import threading
import time
from pathlib import Path
from statistics import median
from typing import Any

from evaluation.asking import solved_examples
from evaluation.models.hf import HuggingFace
from evaluation.specs import RunSpec
from simulators.point_mass.world import PointMass
from store import queries
from store.database import Database
from store.files import RunFiles
from store.migrating import migrate
from store.runs import launching
from store.settings import Settings
from store.tables import SUCCEEDED, Run
from workers import runner

MODEL: dict[str, Any] = {"kind": "hf", "name": "HuggingFaceTB/SmolLM2-135M-Instruct"}
WORLD = PointMass(preset="simple", objects=(1, 1))
ITEMS, BATCH_SIZE, STEPS, PEER_STEPS = 256, 8, 30, 3


def execute(database: Database, model: Any, method: Any, n: int) -> tuple[Run, float]:
    """Launches and executes a run. Returns the finished run and the seconds that it took."""
    diagnostic = {"kind": "accuracy", "splits": ["id"], "n": n, "recheck": 0}
    values = {"world": WORLD, "model": model, "method": method, "diagnostics": [diagnostic]}
    start = time.perf_counter()
    [run] = launching.launch(database, RunSpec.model_validate(values))
    runner.drain(database, "benchmark", threading.Event())
    seconds = time.perf_counter() - start
    with database.read() as session:
        [finished] = launching.ancestry(session, run.id)[-1:]
    if finished.status != SUCCEEDED:
        raise RuntimeError(finished.error)
    return finished, seconds


def _lora(steps: int) -> dict[str, Any]:
    return {
        "kind": "lora",
        "steps": steps,
        "batch_size": BATCH_SIZE,
        "dev_checks": 1,
        "dev_items": 1,
    }


def inference(database: Database, work: dict[str, Any]) -> dict[str, Any]:
    tuned = {"kind": "run", "id": work["run"]}
    execute(database, tuned, "zero_shot", 4)  # a worker keeps its model loaded between runs
    run, seconds = execute(database, tuned, "zero_shot", ITEMS)
    with database.read() as session:
        outputs = [item.output for item in queries.items(session, run.id, {}, 0, ITEMS)]
    return {"seconds": seconds / ITEMS, "outputs": outputs}


def lora(database: Database, work: dict[str, Any]) -> dict[str, Any]:
    model = MODEL | {"precision": work["precision"]}
    execute(database, model, _lora(2), 1)
    return {"seconds": execute(database, model, _lora(STEPS), 1)[1] / STEPS}


def prepare(database: Database, folder: Path, name: str, precision: str) -> dict[str, Any]:
    """Returns the workload for both sides.

    For inference it first trains a short LoRA, so that answers have a realistic length, and saves a
    merged copy of the model for the other tool.
    """
    model = MODEL | {"precision": precision}
    run, _ = execute(database, model, _lora(STEPS if name == "inference" else 1), 1)

    # Imported only here, so that the timed rounds load no more than a worker does.
    import peft
    import torch
    import transformers

    from workers.models.hf.text import TextFormat
    from workers.models.inference.packing import Tree

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL["name"])
    network = transformers.AutoModelForCausalLM.from_pretrained(MODEL["name"], dtype=torch.float32)
    head = network.get_output_embeddings().weight.numel()
    body = network.num_parameters() - head
    adapter = RunFiles(database.settings, run.id, run.files).kept("adapter")
    peft.PeftModel.from_pretrained(network, str(adapter)).merge_and_unload().to(
        getattr(torch, run.provenance["precision"])
    ).save_pretrained(folder / "merged")
    tokenizer.save_pretrained(folder / "merged")

    text = TextFormat(tokenizer, [], chat=True, thinking=False)
    questions = WORLD.questions("id" if name == "inference" else "train", ITEMS)
    encoded = text.encode_examples(solved_examples(WORLD, questions))
    size = HuggingFace(**MODEL).batch_size if name == "inference" else BATCH_SIZE
    batches = [encoded[start : start + size] for start in range(0, ITEMS, size)]
    packed = sum(len(Tree([e.prompt + e.answer[:-1] for e in batch]).tokens) for batch in batches)
    answers = sum(len(example.answer) for example in encoded)
    # Two operations for each weight and token; training passes the gradient back as well.
    per_item = 2 * (body * packed + head * answers) / ITEMS
    return {
        "run": run.id,
        "model": MODEL["name"],
        "merged": str(folder / "merged"),
        "precision": run.provenance["precision"],
        "processor": processor(),
        "cpu_kernels": run.provenance["cpu_kernels"],
        "threads": run.provenance["threads"],
        "end": tokenizer.eos_token,
        "max_tokens": WORLD.answer_length(questions[0]),
        "prompts": [text.render(question.prompt) for question in questions],
        "examples": [
            {
                "input_ids": e.prompt + e.answer,
                "completion_mask": [0] * len(e.prompt) + [1] * len(e.answer),
            }
            for e in encoded
        ],
        "batch_size": BATCH_SIZE,
        "peer_steps": PEER_STEPS,
        "tokens_per_item": {
            "prompt": sum(len(example.prompt) for example in encoded) / ITEMS,
            "answer": answers / ITEMS,
            "computed": packed / ITEMS,
        },
        "limit_seconds": per_item
        * (1 if name == "inference" else 2 * BATCH_SIZE)
        / _peak_rate(run),
    }


def processor() -> str:
    """Returns the processor's name, with its family where Linux gives it."""
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    facts = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", path.read_text(), re.MULTILINE))
    return f"{facts['model name']}, family {facts['cpu family']}" if len(facts) == 2 else "unknown"


def _peak_rate(run: Run) -> float:
    """Returns the operations per second of our fastest matrix product, at the model's shape."""
    import torch

    from workers.models.kernels.library import load_kernels
    from workers.models.kernels.products import CompiledProducts, OneDnnProducts, Products

    dtype = getattr(torch, run.provenance["precision"])
    inputs, weight = torch.randn(2048, 576, dtype=dtype), torch.randn(1536, 576, dtype=dtype)
    kinds, medians = [Products()], []
    if run.provenance["cpu_kernels"] != "none":
        kinds.append(OneDnnProducts())
    if run.provenance["cpu_kernels"] == "compiled":
        kinds.append(CompiledProducts(load_kernels(dtype)))
    for products in kinds:
        packed, times = products.pack(weight), []
        for _ in range(50):
            start = time.perf_counter()
            products.linear(inputs, packed, None)
            times.append(time.perf_counter() - start)
        medians.append(median(times))
    return 2 * inputs.numel() * len(weight) / min(medians)


if __name__ == "__main__":
    name, root, precision = sys.argv[1], Path(sys.argv[2]), [*sys.argv, "auto"][3]
    database = Database(
        Settings(home=root / "lab", database_url=None, broker_url=None, device="cpu")
    )
    migrate(database)
    if (root / "work.json").exists():
        measure = {"inference": inference, "lora": lora}[name]
        result = measure(database, json.loads((root / "work.json").read_text()))
    else:
        result = prepare(database, root, name, precision)
    print(json.dumps(result | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
