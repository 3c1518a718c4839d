"""An ordinary PyTorch training loop, which uses none of Worldlab's code."""

import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

_IGNORED = -100

Batch = list[tuple[int, ...]]


class Network(nn.Module):
    def __init__(self, config: dict[str, Any], weights: Path, attention: str) -> None:
        super().__init__()
        tensors = load_file(weights)
        self.body = transformers.GPTNeoXModel(transformers.GPTNeoXConfig.from_dict(config))
        self.body.set_attn_implementation(attention)
        self.positions = nn.Embedding(*tensors["positions.weight"].shape)
        self.head = nn.Linear(config["hidden_size"], config["vocab_size"] - 1)
        self.load_state_dict(tensors)

    def forward(self, batch: Batch) -> Tensor:
        """Returns the mean loss. The start marker is the last id, and padding is on the right."""
        longest, start = max(map(len, batch)), self.head.out_features
        targets = torch.tensor([[*row, *[_IGNORED] * (longest - len(row))] for row in batch])
        ids = F.pad(targets[:, :-1].clamp(min=0), (1, 0), value=start)
        embedded = self.body.get_input_embeddings()(ids) + self.positions.weight[:longest]
        logits = self.head(self.body(inputs_embeds=embedded, use_cache=False).last_hidden_state)
        return F.cross_entropy(logits.flatten(0, 1).float(), targets.ravel())


def train(
    config: dict[str, Any],
    weights: Path,
    batches: list[Batch],
    rates: list[float],
    dev: Batch,
    autocast: bool,
    attention: str,
) -> tuple[float, float]:
    """Returns the seconds that the steps took, and the final dev loss."""
    network = Network(config, weights, attention)
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
    started = time.perf_counter()
    for batch, rate in zip(batches, rates, strict=False):
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = network(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        return seconds, network(dev).item()
