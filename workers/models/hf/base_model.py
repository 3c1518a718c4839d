"""A pretrained network in memory, which successive runs share by attaching their adapters."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from evaluation.methods.lora_coverage import in_decoder
from simulators.kinds import UserError
from workers.models import devices
from workers.models.guest import IS_GUEST
from workers.models.hf import adapters
from workers.models.hf.adapters import Adapter, Attachment
from workers.models.hf.edits import DownProjections, Edit
from workers.models.hf.encodable import USE_NATIVE_TOKENS, has_tokenizer
from workers.models.hf.fused import speed_up
from workers.models.hf.sources import Source
from workers.models.inference.decoding import ignores_left_padding
from workers.models.inference.forward import (
    Network,
    Reading,
    attention_window,
    read_packed,
    read_padded,
    trial_reading,
    try_packing,
)
from workers.models.inference.hybrids import recurrent_mixers
from workers.models.inference.padding import Tokens

# Trials use ordinary text, because rare tokens can make rounding errors huge.
_SAMPLE = "A ball rolls down the hill, crosses the road and comes to rest under an old oak tree."
_SHORTEST_SAMPLE = 12
_CPU = torch.device("cpu")
_LOCAL = {"local_files_only": True, "trust_remote_code": False}

# When it is imported, bitsandbytes may warn that it could not get an optional kernel from the hub,
# and advise `trust_remote_code`. Worldlab never uses that kernel, and has no such setting.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(
    lambda record: "gemm_4bit_forward" not in str(record.msg)
)


@dataclass(frozen=True)
class LoadOptions:
    device: str = "auto"
    precision: str = "auto"
    quantization: str = "none"
    cpu_kernels: str = "compiled"
    fast: bool = True
    """False uses only transformers' and peft's code, against which the fast paths are tested."""
    frozen: bool = True
    """False leaves out the fast paths that assume that no weight changes."""
    random_seed: int | None = None
    """If set, the weights are initialised at random from this seed instead of being loaded."""


class BaseModel:
    """A loaded network and tokenizer, with the fast paths that trials show it supports."""

    def __init__(
        self, source: Source, options: LoadOptions, trained_weights: dict[str, Tensor] | None = None
    ) -> None:
        devices.tune_cpu()
        self.source, self.options = source, options
        self.tokenizer = load_tokenizer(source)
        self.network = load_network(source, options)
        config = self.network.config.get_text_config()
        self.context_length: int | None = getattr(config, "max_position_embeddings", None)
        sample = _sample(self.tokenizer)[: self.context_length]
        if options.precision == "auto" and _rounding_swamps_logits(self.network, sample):
            del self.network
            devices.release_memory()
            self.network = load_network(source, replace(options, precision="float32"))
        self.trained_weights = trained_weights
        """The weights that it has in place of the checkpoint's, if all of them were trained."""
        if trained_weights is not None:
            self.load_weights(trained_weights)
        self.size = self.network.num_parameters()
        self.linear_layers = adapters.linear_layers(self.network)
        self.blocks = decoder_blocks(self.network, config.num_hidden_layers)
        self.down_projections = DownProjections(self.network, self.linear_layers)
        ends = self.network.generation_config.eos_token_id
        self.end_tokens: list[int] = [ends] if isinstance(ends, int) else ends or []
        # A checkpoint's own settings, such as a repetition penalty, would alter greedy decoding.
        self.network.generation_config = transformers.GenerationConfig()
        self.notes: list[str] = []
        """Sentences for a run's log, which say which path the model takes and why."""
        self.window = attention_window(self.network)
        self.packed = options.fast and self._try_packing(sample)
        self.pads_left = self.packed or ignores_left_padding(self.network, sample)
        self.cpu_kernels = speed_up(
            self.network,
            options.cpu_kernels if options.fast and options.frozen else "none",
            lambda: self.read(trial_reading(sample)),
            self.notes.append,
        )
        self.attachment: Attachment | None = None
        self._adapter: Adapter | None = None

    def _try_packing(self, sample: Tokens) -> bool:
        if reason := try_packing(self.network, sample):
            self.notes.append(f"This model takes the slower, padded path, because {reason}.")
        elif recurrent_mixers(self.network):
            self.notes.append(
                "This model takes the packed path, because its recurrent layers passed a trial. "
                "A shared prefix is computed once, and its state is copied."
            )
        elif self.window:
            self.notes.append(
                f"Sequences longer than the sliding window of {self.window:,} tokens take the "
                "slower, padded path."
            )
        return not reason

    def packs(self, longest: int) -> bool:
        """Returns whether sequences of up to this many tokens take the packed path."""
        return self.packed and (self.window is None or longest <= self.window)

    def use(self, adapter: Adapter | None, edit: Edit | None = None) -> None:
        """Makes the network compute with this adapter and this edit, or with none."""
        # cuDNN's attention, which torch prefers on an H100, builds a plan for each new shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.down_projections.apply(edit)
        if adapter is self._adapter:
            return
        if self.attachment:
            self.attachment.detach()
        self.attachment = self._adapter = None
        if adapter:
            self.attachment = Attachment(self.network, adapter, fused=self.options.fast)
            self._adapter = adapter
        self.network.eval()

    @torch.no_grad()
    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        """Overwrites all weights. Never call it on a network that other runs share."""
        weights = dict(self.network.named_parameters())
        if {n: t.shape for n, t in tensors.items()} != {n: w.shape for n, w in weights.items()}:
            raise UserError(f"The trained weights do not fit {self.source.name}. Train them again.")
        for name, weight in weights.items():
            weight.copy_(tensors[name])

    def merge(self, adapter: Adapter | None, edit: Edit | None) -> None:
        """Writes an adapter and an edit into the weights of a network that no other run shares."""
        self.down_projections.apply(edit)
        if adapter:
            Attachment(self.network, adapter, fused=False).peft_model.merge_and_unload()
        self.down_projections = DownProjections(self.network, self.linear_layers)

    def read(self, reading: Reading) -> Tensor:
        """Returns the logits at the reading's positions, as `[read position, token]`."""
        packs = self.packs(max(map(len, reading.sequences)))
        return (read_packed if packs else read_padded)(self.network, reading)


def _sample(tokenizer: Any) -> list[int]:
    """Returns token ids for the trials, even if a small tokenizer cannot encode the sample."""
    with suppress(Exception):
        if len(sample := list(tokenizer.encode(_SAMPLE))) >= _SHORTEST_SAMPLE:
            return sample
    return [index % len(tokenizer) for index in range(_SHORTEST_SAMPLE)]


def decoder_blocks(network: Network, count: int) -> list[nn.Module]:
    """Returns the decoder's blocks, or an empty list if they cannot be found."""
    stacks = (
        list(module)
        for name, module in network.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == count and in_decoder(f"{name}.")
    )
    return next(stacks, [])


def _rounding_swamps_logits(network: Network, sample: list[int]) -> bool:
    """Returns whether the logits are too large for the network's precision.

    Pythia's small models have logits near 1,000, where bfloat16 is accurate only to a few units.
    """
    logits = read_padded(network, Reading([sample], [range(1, len(sample))]))
    return bool(logits.max(-1).values.abs().median() * torch.finfo(logits.dtype).eps > 0.5)


@contextmanager
def _loading(source: Source) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0].replace(str(source.folder), source.name)[:300]
        raise UserError(
            f"{source.name} could not be loaded. Choose a causal language model that transformers "
            f"supports without remote code. It said: {reason}"
        ) from error


def load_tokenizer(source: Source) -> Any:
    with _loading(source):
        if not has_tokenizer(source.folder):
            transformers.AutoConfig.from_pretrained(source.folder, **_LOCAL)  # a worse fault first
            raise UserError(
                f"model.tokens: {source.name} has no tokenizer, so it cannot read text. "
                f"{USE_NATIVE_TOKENS} Give its vocabulary and any start_token too."
            )
        return transformers.AutoTokenizer.from_pretrained(source.folder, **_LOCAL)


def load_network(source: Source, options: LoadOptions, *, spread: bool = True) -> Network:
    device = devices.choose_device(options.device)
    dtype = devices.choose_precision(options.precision, device)
    # A bare "cuda" stands for all visible GPUs, over which the layers are spread.
    is_bare = device.type == "cuda" and device.index is None
    several = spread and is_bare and torch.cuda.device_count() > 1
    loader: Any = transformers.AutoModelForCausalLM
    if not IS_GUEST.get():
        transformers.logging.disable_progress_bar()
    with _loading(source):
        if options.random_seed is not None:
            config = transformers.AutoConfig.from_pretrained(source.folder, **_LOCAL)
            if not several and options.quantization == "none":
                return _untrained(config, options.random_seed, dtype, device)
            # Only loading from files quantises weights and spreads them, as the trained ones were.
            with tempfile.TemporaryDirectory() as folder:
                _untrained(config, options.random_seed, dtype, _CPU).save_pretrained(folder)
                devices.release_memory()
                saved = replace(source, folder=Path(folder))
                return load_network(saved, replace(options, random_seed=None), spread=spread)
        network, report = loader.from_pretrained(
            source.folder,
            use_safetensors=True,
            dtype=dtype,
            device_map="auto" if several else device,
            # Set explicitly, because a checkpoint's configuration may name a kernel on the hub.
            attn_implementation=None,
            output_loading_info=True,
            **_quantization(options.quantization, dtype),
            **_LOCAL,
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{source.name} lacks {len(missing)} of a causal language model's weights, such as "
            f"{missing[0]}, which would be random. Choose another checkpoint."
        )
    if {"cpu", "disk"} & set(getattr(network, "hf_device_map", {}).values()) and several:
        raise MemoryError("the model does not fit on the GPUs")
    for layer in network.modules():
        # Otherwise bitsandbytes moves 4-bit weights to a CPU kernel that passes no gradient back.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    return network.eval().requires_grad_(False)


def _untrained(config: Any, seed: int, dtype: torch.dtype, device: torch.device) -> Network:
    torch.manual_seed(seed)
    with device:
        network = transformers.AutoModelForCausalLM.from_config(
            config, dtype=dtype, attn_implementation=None, trust_remote_code=False
        )
    return network.eval().requires_grad_(False)


def _quantization(setting: str, dtype: torch.dtype) -> dict[str, Any]:
    if setting == "none":
        return {}
    if not find_spec("bitsandbytes"):
        raise UserError(
            "4-bit models need bitsandbytes. Install Worldlab on the worker with its "
            "`quantization` extra."
        )
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    return {"quantization_config": config}
