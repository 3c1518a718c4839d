"""LoRA adapters: their files, and attaching them to a network and detaching them again."""

import copy
import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakValueDictionary

import peft
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evaluation.methods.lora_coverage import in_decoder, is_target
from evaluation.protocols import LoraWeights
from simulators.kinds import UserError
from workers.models.hf.linear import speed_up_adapter
from workers.models.hf.sources import Source
from workers.models.inference.forward import Network

_WEIGHTS_FILE = "adapter_model.safetensors"
_SETTINGS = (
    "r", "lora_alpha", "target_modules", "fan_in_fan_out", "task_type", "base_model_name_or_path",
    "revision",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Adapter:
    """A LoRA adapter's configuration and weights, apart from any network."""

    config: peft.LoraConfig
    tensors: dict[str, Tensor] | None
    """The weights, or None for a new adapter, which is initialised when it is attached."""

    def save(self, folder: Path) -> None:
        """Writes the two files that `PeftModel.from_pretrained` reads."""
        replace(self.config, inference_mode=True).save_pretrained(str(folder))
        save_file(self.tensors or {}, folder / _WEIGHTS_FILE, metadata={"format": "pt"})

    @classmethod
    def load(cls, folder: Path) -> "Adapter":
        """Loads an adapter, with only the settings that `fresh_adapter` makes.

        Any other setting in an imported bundle could name code to run.
        """
        with (folder / _WEIGHTS_FILE).open("rb") as file:
            settings = (folder / "adapter_config.json").read_text()
            content = settings, hashlib.file_digest(file, "sha256").digest()
        if (adapter := _IN_USE.get(content)) is None:
            stored = json.loads(settings)
            config = peft.LoraConfig(**{name: stored[name] for name in _SETTINGS})
            # Copies, because the loaded tensors map a file that may be replaced.
            tensors = {name: t.clone() for name, t in load_file(folder / _WEIGHTS_FILE).items()}
            adapter = _IN_USE[content] = cls(config, tensors)
        return adapter


# Runs on the same adapter get one object, so that it stays attached and merged between them.
_IN_USE = WeakValueDictionary[tuple[str, bytes], Adapter]()


def linear_layers(network: Network) -> list[str]:
    """Returns the names of the decoder's linear layers that an adapter can act on."""
    head = network.get_output_embeddings()
    names = [
        name
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head and in_decoder(name)
    ]
    # Mamba's mixers read these layers' weights directly, which would bypass an adapter.
    return [name for name in names if not name.endswith(("mixer.out_proj", "mixer.dt_proj"))]


def fresh_adapter(
    network: Network, layers: list[str], weights: LoraWeights, source: Source
) -> Adapter:
    """Returns an untrained adapter for the target layers. An unknown target raises UserError."""
    for target in weights.targets:
        if not any(is_target(layer, [target]) for layer in layers):
            known = ", ".join(sorted({layer.rpartition(".")[2] for layer in layers}))
            raise UserError(f"method.targets: {source.name} has no layer {target}; it has {known}.")
    config = peft.LoraConfig(
        r=weights.rank,
        lora_alpha=weights.alpha,  # type: ignore[arg-type]  # peft only divides it
        target_modules=[layer for layer in layers if is_target(layer, weights.targets)],
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in network.modules()),
        task_type="CAUSAL_LM",
        base_model_name_or_path=source.name,
        revision=source.revision if source.on_hub else None,
    )
    return Adapter(config, None)


class Attachment:
    """An adapter that is attached to a network. The network's weights are never written to."""

    def __init__(self, network: Network, adapter: Adapter, *, fused: bool) -> None:
        self.config = adapter.config
        self.peft_model = peft.PeftModel(network, copy.deepcopy(adapter.config))
        try:
            if adapter.tensors is not None:
                self.load(adapter.tensors)
        except Exception:
            self.detach()
            raise
        if fused:
            speed_up_adapter(network)

    def tensors(self) -> dict[str, Tensor]:
        state = peft.get_peft_model_state_dict(self.peft_model, save_embedding_layers=False)
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in state.items()}

    def load(self, tensors: dict[str, Tensor]) -> None:
        # peft skips tensors that it cannot place, so the base model would pass for tuned.
        expected = peft.get_peft_model_state_dict(self.peft_model, save_embedding_layers=False)
        if stray := sorted(tensors.keys() ^ expected.keys()):
            raise UserError(
                f"The adapter does not fit this model: {len(stray)} tensors have no counterpart, "
                f"such as {stray[0]}. Train it again on this model."
            )
        peft.set_peft_model_state_dict(self.peft_model, dict(tensors))

    def detach(self) -> None:
        self.peft_model.unload()
