"""The networks of `scratch` models, made of torch's and transformers' own layers."""

from abc import abstractmethod
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from evaluation.models.scratch import Scratch
from simulators.kinds import UserError
from workers.models.padding import Tokens, pad

_MAMBA = {"state_size": 16, "expand": 2, "conv_kernel": 4}
_NO_SPECIAL_TOKENS = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}


class SequenceNetwork(nn.Module):
    """Reads one token more than it predicts: the start marker, which is the last."""

    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__()
        self.head = nn.Linear(spec.shape().width, tokens)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def size(self) -> int:
        """Without learned positions, as is the custom."""
        return sum(p.numel() for name, p in self.named_parameters() if "positions" not in name)

    @abstractmethod
    def layers(self, ids: Tensor) -> list[Tensor]:
        """Each layer's output for rows that are padded on the right. The head reads the last."""

    @abstractmethod
    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        """The last layer's output at the end of each row, and all that `extend` needs."""

    @abstractmethod
    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        """The same, once each chosen row has read one more token. It uses `memory` up."""


class Recurrent(SequenceNetwork):
    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__(spec, tokens)
        width, layers, _ = spec.shape()
        cell = nn.LSTM if spec.architecture == "lstm" else nn.RNN
        self.embedding = nn.Embedding(tokens + 1, width)
        # One module for each layer, because torch's own stack shows only its last.
        self.cells = nn.ModuleList(cell(width, width, batch_first=True) for _ in range(layers))

    def layers(self, ids: Tensor) -> list[Tensor]:
        outputs = [self.embedding(ids)]
        for cell in self.cells:
            outputs.append(cell(outputs[-1])[0])
        return outputs[1:]

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        ids, mask = pad(rows, filler=0, side="right")
        inputs = self.embedding(ids.to(self.device))
        packed = pack_padded_sequence(inputs, mask.sum(1), batch_first=True, enforce_sorted=False)
        return self._run(packed, [None] * len(self.cells))

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        chosen = [
            tuple(part[:, rows] for part in own) if isinstance(own, tuple) else own[:, rows]
            for own in memory
        ]
        return self._run(self.embedding(ids[:, None]), chosen)

    def _run(self, inputs: Any, memory: list[Any]) -> tuple[Tensor, Any]:
        for index, cell in enumerate(self.cells):
            inputs, memory[index] = cell(inputs, memory[index])
        return (memory[-1][0] if isinstance(memory[-1], tuple) else memory[-1])[0], memory


class Transformer(SequenceNetwork):
    """GPT-NeoX's layers, run in series, are GPT-2's with rotary positions as an option."""

    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__(spec, tokens)
        width, layers, heads = spec.shape()
        rotary = {
            "rope_theta": 10_000.0,
            "partial_rotary_factor": 1.0 * (spec.positions == "rotary"),
        }
        settings: dict[str, Any] = _NO_SPECIAL_TOKENS | {
            "vocab_size": tokens + 1,
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "use_parallel_residual": False,
            "rope_parameters": {"rope_type": "default"} | rotary,
        }
        self.body = transformers.GPTNeoXModel(transformers.GPTNeoXConfig(**settings))
        self.positions = nn.Embedding(spec.context, width) if spec.positions == "learned" else None
        if self.positions:
            nn.init.normal_(self.positions.weight, std=self.body.config.initializer_range)

    def _read(self, ids: Tensor, positions: Tensor, **options: Any) -> Any:
        inputs = self.body.get_input_embeddings()(ids)
        if self.positions:
            if (needed := int(positions.max()) + 1) > self.positions.num_embeddings:
                raise UserError(
                    f"model.context: a sequence needs {needed:,} or more positions, but only "
                    f"{self.positions.num_embeddings:,} are learned. Launch it with more."
                )
            inputs = inputs + self.positions(positions)
        return self.body(inputs_embeds=inputs, position_ids=positions, **options)

    def layers(self, ids: Tensor) -> list[Tensor]:
        positions = torch.arange(ids.shape[1], device=self.device)[None]
        found = self._read(ids, positions, use_cache=False, output_hidden_states=True)
        return list(found.hidden_states[1:])

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        ids, mask = (part.to(self.device) for part in pad(rows, filler=0, side="left"))
        return self._cached(ids, mask, None)

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        cache, mask = memory
        cache.reorder_cache(rows)
        return self._cached(ids[:, None], nn.functional.pad(mask[rows], (0, 1), value=1), cache)

    def _cached(self, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        found = self._read(ids, positions, attention_mask=mask, cache=cache, use_cache=True)
        return found.last_hidden_state[:, -1], (found.cache, mask)


class Mamba(SequenceNetwork):
    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__(spec, tokens)
        width, layers, heads = spec.shape()
        settings: dict[str, Any] = _MAMBA | _NO_SPECIAL_TOKENS
        settings |= {"vocab_size": tokens + 1, "hidden_size": width, "num_hidden_layers": layers}
        self.body: Any
        if spec.architecture == "mamba":
            self.body = transformers.MambaModel(transformers.MambaConfig(**settings))
        else:
            settings |= {"num_heads": heads, "head_dim": 2 * width // heads, "n_groups": 1}
            # Each sequence is padded to whole chunks, whose cost grows with their square.
            self.body = transformers.Mamba2Model(
                transformers.Mamba2Config(chunk_size=16, **settings)
            )

    def layers(self, ids: Tensor) -> list[Tensor]:
        *blocks, normed = self.body(ids, use_cache=False, output_hidden_states=True).hidden_states
        return [*blocks[:-1], normed]

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        ids, mask = (part.to(self.device) for part in pad(rows, filler=0, side="left"))
        found = self.body(ids, attention_mask=mask, use_cache=True)
        return found.last_hidden_state[:, -1], found.cache

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        memory.reorder_cache(rows)
        return self.body(ids[:, None], cache=memory, use_cache=True).last_hidden_state[
            :, -1
        ], memory


def build(spec: Scratch, tokens: int, seed: int) -> SequenceNetwork:
    """Drawn on the CPU, so that a seed gives the same weights on every device."""
    torch.manual_seed(seed)
    if spec.architecture == "transformer":
        return Transformer(spec, tokens).eval()
    return (Recurrent if spec.architecture in ("rnn", "lstm") else Mamba)(spec, tokens).eval()
