"""Models with random weights, saved as real checkpoints, for checks that must work offline."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from simulators.point_mass.world import PointMass

VOCABULARY = 512
END = "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_tokenizer(folder: Path, chat_template: str | None = CHAT_TEMPLATE) -> None:
    """Saves a BPE tokenizer trained on point-mass items, so that prompts have realistic lengths."""
    world, tokenizer = PointMass(), Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[END, "<|im_start|>", "<think>", "</think>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f"{q.prompt}\n{world.write(world.solve(q))}" for q in world.questions("train", 50)]
    tokenizer.train_from_iterator(texts, trainer)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, chat_template=chat_template
    ).save_pretrained(folder)


def llama(width: int, layers: int, **changes: Any) -> Any:
    """Returns the configuration of a Llama of this size, for the tokenizer above."""
    settings: dict[str, Any] = {
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": max(4, width // 128),
        "num_key_value_heads": max(2, width // 512),
        "bos_token_id": None,
        "eos_token_id": 0,
    }
    return transformers.LlamaConfig(**settings | changes)


def save_model(folder: Path, config: Any, dtype: torch.dtype = torch.float32) -> None:
    """Saves a model with seeded random weights, and its tokenizer."""
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    save_tokenizer(folder)


@cache
def stand_in(vocabulary_size: int = VOCABULARY) -> TemporaryDirectory[str]:
    """Returns a folder with the tiny model of a smoke run. It lasts as long as the process."""
    folder = TemporaryDirectory(prefix="worldlab-")
    config = llama(32, 2, vocab_size=vocabulary_size, max_position_embeddings=2**16)
    with torch.random.fork_rng(devices=[]):
        save_model(Path(folder.name), config)
    return folder
