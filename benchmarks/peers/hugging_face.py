"""Times one round of lm-eval or TRL: `python hugging_face.py NAME WORK.json SETTING`.

The tool gets Worldlab's rendered prompts, and its time excludes loading, scoring and storing.
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch


def inference(work: dict[str, Any], batch_size: int) -> dict[str, Any]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(work["merged"], device="cpu", dtype=work["precision"], batch_size=batch_size)
    options = {"until": [work["end"]], "max_gen_toks": work["max_tokens"], "do_sample": False}
    requests = [
        Instance("generate_until", {}, (prompt, dict(options)), index)
        for index, prompt in enumerate(work["prompts"])
    ]
    model.generate_until(requests[:4], disable_tqdm=True)
    start = time.perf_counter()
    outputs = model.generate_until(requests, disable_tqdm=True)
    return {"seconds": (time.perf_counter() - start) / len(requests), "outputs": outputs}


def lora(work: dict[str, Any], micro_batch_size: int) -> dict[str, Any]:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import SFTConfig, SFTTrainer

    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(
            folder,
            use_cpu=True,
            bf16=work["precision"] == "bfloat16",
            model_init_kwargs={"dtype": work["precision"]},
            max_steps=work["peer_steps"] + 2,
            per_device_train_batch_size=micro_batch_size,
            gradient_accumulation_steps=work["batch_size"] // micro_batch_size,
            gradient_checkpointing=False,
            completion_only_loss=True,
            learning_rate=1e-3,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        SFTTrainer(
            work["model"],
            settings,
            train_dataset=Dataset.from_list(work["examples"]),
            peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
            callbacks=[Clock()],
        ).train()
    return {"seconds": (ends[-1] - ends[1]) / work["peer_steps"]}  # two steps warm it up


if __name__ == "__main__":
    name, path, setting = sys.argv[1:]
    measure = {"inference": inference, "lora": lora}[name]
    workload = json.loads(Path(path).read_text())
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    torch.set_num_threads(workload["threads"])  # as many as Worldlab had
    result = measure(workload, int(setting))
    print(json.dumps(result | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
