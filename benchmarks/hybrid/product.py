"""Times one round of Worldlab on a Qwen3.5 with random weights.

The command is `python -m benchmarks.hybrid.product TASK DIR PRECISION`. If DIR does not hold
work.json yet, it instead saves the model, and prints the workload that both sides will run.
"""

import json
import resource
import sys
from pathlib import Path
from typing import Any

from benchmarks.product import MODEL, WORLD, execute, processor
from evaluation.asking import solved_examples
from store import queries
from store.database import Database
from store.migrating import migrate
from store.settings import Settings

ITEMS, ANSWER_TOKENS, BATCH_SIZE, STEPS, PEER_STEPS = 64, 32, 8, 8, 2
# Qwen3.5's layers and heads, in a narrower network with SmolLM2's tokenizer.
_SHAPE: dict[str, Any] = {
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_hidden_layers": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "tie_word_embeddings": True,
}


def _model(work: dict[str, Any], answer_tokens: int) -> dict[str, Any]:
    name, precision = Path(work["model"]).name, work["precision"]
    return {"kind": "hf", "name": name, "precision": precision, "max_new_tokens": answer_tokens}


def inference(database: Database, work: dict[str, Any]) -> dict[str, Any]:
    execute(database, _model(work, 2), "zero_shot", 4)  # a worker keeps its model loaded
    run, seconds = execute(database, _model(work, ANSWER_TOKENS), "zero_shot", ITEMS)
    with database.read() as session:
        outputs = [item.output for item in queries.items(session, run.id, {}, 0, ITEMS)]
    return {"seconds": seconds / ITEMS, "outputs": outputs}


def lora(database: Database, work: dict[str, Any]) -> dict[str, Any]:
    method = {"kind": "lora", "batch_size": BATCH_SIZE, "dev_checks": 1, "dev_items": 1}
    execute(database, _model(work, 1), method | {"steps": 1}, 1)
    return {"seconds": execute(database, _model(work, 1), method | {"steps": STEPS}, 1)[1] / STEPS}


def prepare(folder: Path, precision: str) -> dict[str, Any]:
    # Imported only here, so that the timed rounds load no more than a worker does.
    import torch
    import transformers

    from workers.models.devices import choose_precision
    from workers.models.hf.text import TextFormat

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL["name"])
    config = transformers.Qwen3_5TextConfig(
        **_SHAPE, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id
    )
    dtype = choose_precision(precision, torch.device("cpu"))
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    # The end token's logit is always zero, so it is never the likeliest, and no answer ends early.
    network.get_output_embeddings().weight.data[tokenizer.eos_token_id] = 0
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    text = TextFormat(tokenizer, [], chat=True, thinking=False)
    examples = text.encode_examples(solved_examples(WORLD, WORLD.questions("train", ITEMS)))
    return {
        "model": str(folder),
        "merged": str(folder),
        "parameters": network.num_parameters(),
        "precision": str(dtype).removeprefix("torch."),
        "processor": processor(),
        "threads": torch.get_num_threads(),
        "end": tokenizer.eos_token,
        "max_tokens": ANSWER_TOKENS,
        "prompts": [text.render(question.prompt) for question in WORLD.questions("id", ITEMS)],
        "examples": [
            {
                "input_ids": example.prompt + example.answer,
                "completion_mask": [0] * len(example.prompt) + [1] * len(example.answer),
            }
            for example in examples
        ],
        "batch_size": BATCH_SIZE,
        "peer_steps": PEER_STEPS,
    }


if __name__ == "__main__":
    task, root, precision = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    if (root / "work.json").exists():
        settings = Settings(home=root / "lab", database_url=None, broker_url=None, device="cpu")
        migrate(database := Database(settings))
        measure = {"inference": inference, "lora": lora}[task]
        result = measure(database, json.loads((root / "work.json").read_text()))
    else:
        result = prepare(root / "lab" / "models" / "random-qwen3.5", precision)
    print(json.dumps(result | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
