"""The networks of `scratch` models, made of torch's and transformers' own layers."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from evaluation.activations import ActivationEdit, Site
from evaluation.models.scratch import Scratch
from simulators.kinds import UserError
from workers.models.inference.edits import edited_span
from workers.models.inference.padding import Tokens, pad
from workers.models.scratch import cpu_blocks, mamba_state

_MAMBA = {"state_size": 16, "expand": 2, "conv_kernel": 4}
_NO_SPECIAL_TOKENS = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}


class SequenceNetwork(nn.Module):
    """The base class of the networks. The input vocabulary has an extra last id, a start marker."""

    sites: tuple[Site, ...] = ("residual",)

    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__()
        self.head = nn.Linear(spec.shape().width, tokens)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def size(self) -> int:
        """Returns the number of parameters, without position embeddings, as is customary."""
        return sum(p.numel() for name, p in self.named_parameters() if "positions" not in name)

    @abstractmethod
    def embed(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def layers_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        """Returns each layer's output, as `[row, position, feature]`.

        Rows are padded on the right, and the edit's lengths count their positions. The head reads
        the last layer.
        """

    def states_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        """Returns each layer's recurrent state, as `[row, position, feature]`."""
        raise NotImplementedError  # only for a network that lists the site `state`

    def layers(self, inputs: Tensor) -> list[Tensor]:
        return self.layers_over(self.embed(inputs))

    def last_layer(self, embedded: Tensor, mixed: bool = False) -> Tensor:
        """Returns the last layer's output in float32. If `mixed`, it is computed in bfloat16."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
            return self.layers_over(embedded)[-1].float()

    def last_layer_at(self, embedded: Tensor, indices: Tensor, mixed: bool = False) -> Tensor:
        """Returns the last layer's output at `indices` into the flattened `[row, position]`."""
        return self.last_layer(embedded, mixed).flatten(0, 1)[indices]

    @abstractmethod
    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        """Returns the last layer's output at the end of each row, and the memory for `extend`."""

    @abstractmethod
    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        """Like `begin`, after each chosen row reads one more token. It may modify `memory`."""


class Recurrent(SequenceNetwork):
    """A stack of RNN or LSTM layers."""

    sites = ("residual", "state")

    def __init__(self, spec: Scratch, tokens: int) -> None:
        super().__init__(spec, tokens)
        width, layers, _ = spec.shape()
        cell = nn.LSTM if spec.architecture == "lstm" else nn.RNN
        self.embedding = nn.Embedding(tokens + 1, width)
        # One module for each layer, because torch's stack returns only the last layer's outputs.
        self.cells = nn.ModuleList(cell(width, width, batch_first=True) for _ in range(layers))

    def embed(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.embedding(inputs))

    def layers_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        if edit:
            return [state[..., : embedded.shape[-1]] for state in self.states_over(embedded, edit)]
        outputs = [embedded]
        for cell in self.cells:
            outputs.append(cell(outputs[-1])[0])
        return outputs[1:]

    def states_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        """Runs one position at a time, because torch returns only the last position's state."""
        width, is_lstm = embedded.shape[-1], isinstance(self.cells[0], nn.LSTM)
        if edit and edit.site != "state" and is_lstm:
            raise UserError(
                "edit.site: an LSTM carries c as well as its output h, so an edit of its output "
                "would miss half of its state. Use the site state."
            )
        layers = [embedded]
        for layer, cell in enumerate(self.cells):
            carried, states = None, []
            for length, inputs in enumerate(layers[-1][..., :width].split(1, dim=1), 1):
                carried = cell(inputs, carried)[1]
                state = torch.cat(carried, dim=-1) if is_lstm else carried
                if edit and length in edit.lengths:
                    state = edited_span(state.transpose(0, 1), edit, layer, length - 1)
                    state = state.transpose(0, 1)
                    parts = tuple(part.contiguous() for part in state.split(width, dim=-1))
                    carried = parts if is_lstm else state
                states.append(state[0])
            layers.append(torch.stack(states, dim=1))
        return layers[1:]

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        ids, mask = pad(rows, filler=0, side="right")
        inputs = self.embedding(ids.to(self.device))
        packed = pack_padded_sequence(inputs, mask.sum(1), batch_first=True, enforce_sorted=False)
        return self._run(packed, [None] * len(self.cells))

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        chosen = [
            tuple(part[:, rows] for part in state) if isinstance(state, tuple) else state[:, rows]
            for state in memory
        ]
        return self._run(self.embedding(ids[:, None]), chosen)

    def _run(self, inputs: Any, memory: list[Any]) -> tuple[Tensor, Any]:
        for index, cell in enumerate(self.cells):
            inputs, memory[index] = cell(inputs, memory[index])
        return (memory[-1][0] if isinstance(memory[-1], tuple) else memory[-1])[0], memory


class Transformer(SequenceNetwork):
    """A GPT-2-style transformer, built from GPT-NeoX's layers, which offer rotary positions."""

    def __init__(self, spec: Scratch, tokens: int) -> None:
        import transformers  # slow to import, and recurrent networks do without it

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

    def embed(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.body.get_input_embeddings()(inputs))

    def _with_positions(self, inputs: Tensor, positions: Tensor) -> Tensor:
        if self.positions:
            if (needed := int(positions.max()) + 1) > self.positions.num_embeddings:
                raise UserError(
                    f"model.context: a sequence needs {needed:,} or more positions, but only "
                    f"{self.positions.num_embeddings:,} are learned. Launch it with more."
                )
            inputs = inputs + self.positions(positions)
        return inputs

    def _blocks(self, embedded: Tensor, mixed: bool = False) -> tuple[Tensor, list[Any]]:
        """Returns the first block's input, and the blocks. `mixed` has an effect only on a CPU."""
        positions = torch.arange(embedded.shape[1], device=self.device)[None]
        hidden, layers = self._with_positions(embedded, positions), self.body.layers
        rotary = self.body.rotary_emb(hidden, position_ids=positions)
        if mixed and self.device.type == "cpu":
            return hidden.bfloat16(), [partial(cpu_blocks.block, layer, rotary) for layer in layers]
        return hidden, [partial(layer, position_embeddings=rotary) for layer in layers]

    def layers_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        hidden, blocks = self._blocks(embedded)
        return _block_outputs(blocks, self.body.final_layer_norm, hidden, edit)

    def last_layer(self, embedded: Tensor, mixed: bool = False) -> Tensor:
        if not mixed or self.device.type != "cpu":
            return super().last_layer(embedded, mixed)
        hidden, blocks = self._blocks(embedded, mixed)
        for block in blocks:
            hidden = block(hidden)
        return cast(Tensor, self.body.final_layer_norm(hidden.float()))

    def last_layer_at(self, embedded: Tensor, indices: Tensor, mixed: bool = False) -> Tensor:
        """Computes the last layer only at the indices, if each row has one of them.

        The last layer then has one query per row, so the key and value projections can be applied
        to that query and its result instead of to every position.
        """
        last = cast(Any, self.body.layers[-1])
        attention = last.attention
        if len(indices) > len(embedded) or attention.rotary_ndims:
            return super().last_layer_at(embedded, indices, mixed)
        hidden, blocks = self._blocks(embedded, mixed)
        with torch.autocast(self.device.type, torch.bfloat16, mixed and not hidden.is_cpu):
            for block in blocks[:-1]:
                hidden = block(hidden)
        hidden, positions = hidden.float(), torch.arange(embedded.shape[1], device=self.device)
        rows, ends = torch.unravel_index(indices, embedded.shape[:2])
        joined, by_head = attention.query_key_value, (-1, 3, attention.head_size)
        to_query, to_key, to_value = joined.weight.unflatten(0, by_head).unbind(1)
        # The keys' bias adds the same to every score, and so drops out.
        query_bias, _, value_bias = joined.bias.unflatten(0, by_head).unbind(1)
        normed, hidden = last.input_layernorm(hidden), hidden[rows, ends]
        query = torch.einsum("rw,hdw->rhd", last.input_layernorm(hidden), to_query) + query_bias
        scores = torch.einsum("rhd,hdw->rhw", query * attention.scaling, to_key) @ normed.mT
        is_future = (positions > ends[:, None])[:, None]
        attended = scores.masked_fill(is_future, -torch.inf).softmax(-1) @ normed
        read = torch.einsum("rhw,hdw->rhd", attended, to_value) + value_bias
        hidden = hidden + attention.dense(read.flatten(1))
        hidden = hidden + last.mlp(last.post_attention_layernorm(hidden))
        return cast(Tensor, self.body.final_layer_norm(hidden))

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        ids, mask = (part.to(self.device) for part in pad(rows, filler=0, side="left"))
        return self._cached(ids, mask, None)

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        cache, mask = memory
        cache.reorder_cache(rows)
        return self._cached(ids[:, None], nn.functional.pad(mask[rows], (0, 1), value=1), cache)

    def _cached(self, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        outputs = self.body(
            inputs_embeds=self._with_positions(self.embed(ids), positions), position_ids=positions,
            attention_mask=mask, cache=cache, use_cache=True,
        )  # fmt: skip
        return outputs.last_hidden_state[:, -1], (outputs.cache, mask)


class Mamba(SequenceNetwork):
    """A Mamba or Mamba-2 state-space model."""

    sites = ("residual", "state")

    def __init__(self, spec: Scratch, tokens: int) -> None:
        import transformers  # slow to import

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

    def embed(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.body.get_input_embeddings()(inputs))

    def layers_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        if edit and edit.site == "state":
            blocks: list[Any] = mamba_state.stepped_blocks(self.body.layers, edit)
            return _block_outputs(blocks, self.body.norm_f, embedded, None)
        blocks = list(self.body.layers)
        if self.body.config.model_type == "mamba":
            blocks = [partial(_mamba_block, block) for block in blocks]
        return _block_outputs(blocks, self.body.norm_f, embedded, edit)

    def states_over(self, embedded: Tensor, edit: ActivationEdit | None = None) -> list[Tensor]:
        of_state, of_outputs = (edit, None) if edit and edit.site == "state" else (None, edit)
        states: list[Tensor] = []
        blocks = mamba_state.stepped_blocks(self.body.layers, of_state, states)
        _block_outputs(blocks, self.body.norm_f, embedded, of_outputs)
        return states

    def begin(self, rows: list[Tokens]) -> tuple[Tensor, Any]:
        ids, mask = (part.to(self.device) for part in pad(rows, filler=0, side="left"))
        outputs = self.body(ids, attention_mask=mask, use_cache=True)
        return outputs.last_hidden_state[:, -1], outputs.cache

    def extend(self, memory: Any, rows: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
        memory.reorder_cache(rows)
        outputs = self.body(ids[:, None], cache=memory, use_cache=True)
        return outputs.last_hidden_state[:, -1], memory


def _block_outputs(
    blocks: Sequence[Any], final_norm: nn.Module, hidden: Tensor, edit: ActivationEdit | None
) -> list[Tensor]:
    """Runs residual blocks in turn. The last output is normalised, as the head reads it."""
    outputs = []
    for layer, block in enumerate(blocks):
        hidden = block(hidden) if layer < len(blocks) - 1 else final_norm(block(hidden))
        hidden = edited_span(hidden, edit, layer)
        outputs.append(hidden)
    return outputs


def _mamba_block(block: Any, residual: Tensor) -> Tensor:
    """Computes a Mamba block, with a backward pass whose time is linear in the length.

    transformers' loop indexes arrays of all steps, which makes its backward pass quadratic. On
    CUDA it calls Triton instead, which needs a C compiler.
    """
    mixer, hidden = block.mixer, block.norm(residual)
    inputs, gate = mixer.in_proj(hidden).chunk(2, dim=-1)
    inputs = nn.functional.silu(mixer.conv1d(inputs.mT)[..., : hidden.shape[1]].mT.contiguous())
    sizes = mixer.time_step_rank, mixer.ssm_state_size, mixer.ssm_state_size
    # The Mamba paper calls these three Δ, B and C, and `decay` is its A.
    rates, writes, reads = mixer.x_proj(inputs).split(sizes, dim=-1)
    rates, decay = nn.functional.softplus(mixer.dt_proj(rates)), -mixer.A_log.exp().T.contiguous()
    state, outputs = hidden.new_zeros(()), []
    # In mixed precision too the scan is in float32, as its rounding errors would add up.
    parts = rates, rates * inputs, writes, reads
    steps = (tensor.float()[:, :, None].unbind(1) for tensor in parts)
    with torch.autocast(hidden.device.type, enabled=False):
        for rate, given, write, read in zip(*steps, strict=True):
            state = torch.addcmul(write.mT * given, (rate * decay).exp(), state)
            outputs.append(read @ state)
    mixed = (torch.cat(outputs, dim=1) + inputs * mixer.D) * nn.functional.silu(gate)
    return cast(Tensor, residual + mixer.out_proj(mixed))


def build(spec: Scratch, tokens: int, seed: int) -> SequenceNetwork:
    """Returns a new network, initialised on the CPU so that a seed is the same on every device."""
    torch.manual_seed(seed)
    if spec.architecture == "transformer":
        return Transformer(spec, tokens).eval()
    return (Recurrent if spec.architecture in ("rnn", "lstm") else Mamba)(spec, tokens).eval()
