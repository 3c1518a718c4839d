"""Batching, training and storage for networks whose weights can all be trained."""

import copy
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from evaluation.activations import ActivationEdit, Site
from evaluation.models.scratch import Scratch
from evaluation.protocols import Array, Task, TrainingJob, Workspace
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.worlds import Json
from workers.models import devices
from workers.models.scratch.networks import SequenceNetwork
from workers.models.training import loop, optimisers, tasks

_WEIGHTS, _DESCRIPTION = "model.safetensors", "model.json"
# Tokens × width in one pass. On a CPU, larger passes outgrow the caches.
_CPU_PASS, _GPU_PASS = 2**19, 2**24
# Above this product of parameters and padding tokens, another pass is cheaper than the padding.
_WORTH_A_PASS = 1.6e8
# A head with fewer outputs costs too little to be worth rounding them to bfloat16.
_LARGE_HEAD = 512

Spec = TypeVar("Spec")
Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class TrainableNetwork(Generic[Spec, Network]):
    """A network whose copies can be trained in full: a built-in one, or one that a user wrapped."""

    spec: Spec
    network: Network
    heartbeat: Callable[[], None]

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features that `features` gives for each prefix."""

    @property
    def features_per_token(self) -> int:
        """The memory that one token takes in a forward pass, in features."""
        return self.width

    @property
    def precision(self) -> torch.dtype:
        """The precision of the matrix products in training."""
        return torch.float32

    @abstractmethod
    def size(self) -> int:
        """Returns the number of parameters."""

    @cached_property
    def _size(self) -> int:
        return self.size()

    @abstractmethod
    def description(self) -> Json:
        """Returns the description of the model that is stored beside its trained weights."""

    @abstractmethod
    def _copy(self) -> Self: ...

    @abstractmethod
    def features(self, prefixes: PrefixSet) -> Iterator[tuple[list[int], Tensor]]:
        """Yields each forward pass's prefix indices and last hidden states, `[prefix, feature]`."""

    @abstractmethod
    def reads(self) -> Json:
        """Describes the input that the network expects, which a world must match to reuse it."""

    @abstractmethod
    def count_targets(self, sequences: Sequence[Any]) -> int:
        """Returns the number of predictions that `summed_loss` sums over."""

    @abstractmethod
    def summed_loss(self, sequences: Sequence[Any], noise: float = 0) -> Tensor: ...

    def passes(self, sequences: Sequence[Any], max_rows: int = 2**31) -> Iterator[list[int]]:
        """Yields the indices of each forward pass, grouped by length to save padding."""
        return self._grouped(sequences, max_rows, pass_tokens=0)

    def _grouped(
        self, sequences: Sequence[Any], max_rows: int, pass_tokens: int
    ) -> Iterator[list[int]]:
        """`pass_tokens` is what each further pass costs by itself, in tokens."""
        lengths = np.array(list(map(len, sequences))) + 1
        order, on_cpu = np.argsort(-lengths, kind="stable"), self.device.type == "cpu"
        tokens = (_CPU_PASS if on_cpu else _GPU_PASS) // self.features_per_token
        while len(order):
            self.heartbeat()
            group_lengths = lengths[order[: max(1, min(max_rows, tokens // lengths[order[0]]))]]
            while on_cpu:
                padding_saved = (group_lengths[0] - group_lengths) * np.arange(
                    len(group_lengths), 0, -1
                )
                if (padding_saved.max() - pass_tokens) * self._size <= _WORTH_A_PASS:
                    break
                group_lengths = group_lengths[: padding_saved.argmax()]
            yield order[: len(group_lengths)].tolist()
            order = order[len(group_lengths) :]

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        trainee, head = self._copy(), tasks.fresh_head(task, self.width)
        return tasks.learn(
            trainee.network.train(), trainee.features, head.to(self.device), task, asked
        )

    @torch.no_grad()
    def loss(self, examples: Sequence[Any]) -> float:
        parts = ([examples[index] for index in group] for group in self.passes(examples))
        return sum(self.summed_loss(part).item() for part in parts) / self.count_targets(examples)

    def train(self, jobs: Sequence[TrainingJob], workspace: Workspace) -> list[Self]:
        models = [self._copy() for _ in jobs]
        for model, job in zip(models, jobs, strict=True):
            workspace.log(f"Training on {len(job.examples):,} sequences")
            # No heartbeat here, because stopping inside a step would leave no checkpoint.
            quiet = replace(model, heartbeat=lambda: None)
            learner = _Learner(quiet, job)
            model.network.train()  # for any dropout, and for cuDNN's recurrent layers
            dev_loss = partial(job.dev_loss, quiet)
            learner.load(loop.train(learner, job, dev_loss, quiet.save_trained, workspace))
            model.network.eval()
        return models

    def save_trained(self, folder: Path) -> None:
        save_file(_tensors(self.network), folder / _WEIGHTS)
        description = {"model": self.description(), "reads": self.reads()}
        (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2))

    def with_trained(self, folder: Path) -> Self:
        trained_on = json.loads((folder / _DESCRIPTION).read_text())["reads"]
        if trained_on != self.reads():
            raise UserError(
                f"model.id: that network reads {json.dumps(trained_on):.200}, which this world "
                "does not give. Choose a world with the same tokens, or the same scale."
            )
        model = self._copy()
        _load(model.network, load_file(folder / _WEIGHTS))
        model.network.eval()
        return model


@dataclass(frozen=True)
class ScratchNetwork(TrainableNetwork[Scratch, SequenceNetwork]):
    """What all networks from scratch share, whether they read tokens or coordinates."""

    @abstractmethod
    def embedded(self, sequences: Sequence[Any]) -> tuple[Tensor, int]:
        """Returns `[row, position, feature]` embeddings, and the position of the first input.

        Rows are padded on the right. The first input is at position 1 if a start marker precedes
        it.
        """

    @abstractmethod
    def fresh_network(self, seed: int) -> SequenceNetwork: ...

    def provenance(self) -> dict[str, Json]:
        place = devices.provenance(self.network.device)
        precision = str(self.precision).removeprefix("torch.")
        return {"parameters": self._size, **place, "precision": precision}

    @cached_property
    def precision(self) -> torch.dtype:
        """Is float32 on a device without native bfloat16, where emulating it would be slower."""
        setting = "auto" if self.spec.precision == "bfloat16" else "float32"
        return devices.choose_precision(setting, self.device)

    @property
    def _is_mixed(self) -> bool:
        """Only training steps use bfloat16, so no test result depends on the rest of its batch."""
        return self.precision == torch.bfloat16 and torch.is_grad_enabled()

    def _head(self, hidden: Tensor) -> Tensor:
        mixed = self._is_mixed and self.network.head.out_features >= _LARGE_HEAD
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
            outputs: Tensor = self.network.head(hidden)
        return outputs.float()

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def width(self) -> int:
        return self.spec.shape().width

    def size(self) -> int:
        return self.network.size()

    def description(self) -> Json:
        return self.spec.model_dump(mode="json")

    def _copy(self) -> Self:
        network = copy.deepcopy(self.network)
        for part in network.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN wants a layer's weights in one block again
                part.flatten_parameters()
        return replace(self, network=network)

    def _in_passes(
        self, prefixes: PrefixSet, edit: ActivationEdit | None = None
    ) -> Iterator[tuple[list[int], Tensor, Tensor, ActivationEdit | None]]:
        """Yields each forward pass's prefix indices, embedded rows, cells to read and edit.

        A cell is a position counted over all rows together.
        """
        if window := self.spec.window:
            pairs = zip(prefixes.sequences, prefixes.lengths, strict=True)
            prefixes = PrefixSet.whole([s[max(0, n - window) : n] for s, ns in pairs for n in ns])
        lengths, starts = prefixes.lengths, [0, *accumulate(map(len, prefixes.lengths))]
        cut = [s[: read[-1]] for s, read in zip(prefixes.sequences, lengths, strict=True)]
        for group in self.passes(cut):
            embedded, first = self.embedded([cut[index] for index in group])
            width = embedded.shape[1]
            cells = [row * width + n - 1 + first for row, i in enumerate(group) for n in lengths[i]]
            indices = [
                place for index in group for place in range(starts[index], starts[index + 1])
            ]
            part = edit.of_sequences(group) if edit else None
            part = replace(part, lengths=[n + first for n in part.lengths]) if part else None
            yield indices, embedded, torch.tensor(cells, device=embedded.device), part

    def features(self, prefixes: PrefixSet) -> Iterator[tuple[list[int], Tensor]]:
        for indices, embedded, cells, _ in self._in_passes(prefixes):
            yield indices, self.network.last_layer_at(embedded, cells, self._is_mixed)

    @torch.inference_mode()
    def activations(
        self, prefixes: PrefixSet, site: Site = "residual", edit: ActivationEdit | None = None
    ) -> Array:
        """On trajectories, `logits` are the head's outputs before they become coordinates."""
        sites, network = {site, edit.site if edit else site}, self.network
        if missing := sites - {"logits", *network.sites}:
            raise UserError(f"This network has no site {min(missing)}. Use the site residual.")
        if edit and self.spec.window:
            raise UserError("A network with a window cannot be edited. Leave model.window out.")
        if edit:
            edit.check(prefixes.lengths, self.spec.shape().layers)
        run = network.states_over if site == "state" else network.layers_over
        values = np.empty((0, 0, 0), np.float32)
        for indices, embedded, cells, part in self._in_passes(prefixes, edit):
            read = torch.stack(run(embedded, part)).flatten(1, 2)[:, cells]
            read = network.head(read[-1:]) if site == "logits" else read
            if not values.size:
                shape = len(read), sum(map(len, prefixes.lengths)), read.shape[-1]
                values = np.empty(shape, np.float32)
            values[:, indices] = read.cpu()
        return values

    def with_random_weights(self, seed: int) -> Self:
        return replace(self, network=self.fresh_network(seed).to(self.network.device))


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    """Returns copies, since a file can hold neither tied nor transposed tensors."""
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in network.state_dict().items()
        if isinstance(tensor, Tensor)
    }


def _load(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    others = {name: v for name, v in network.state_dict().items() if not isinstance(v, Tensor)}
    network.load_state_dict(others | tensors)


class _Learner:
    def __init__(self, model: TrainableNetwork[Any, Any], job: TrainingJob) -> None:
        self._model, self._job = model, job
        self.optimiser = (
            optimisers.Muon(model.network, model.precision)
            if job.optimiser == "muon"
            else optimisers.decayed_adamw(model.network.named_parameters())
        )

    def tensors(self) -> dict[str, Tensor]:
        return _tensors(self._model.network)

    def load(self, tensors: dict[str, Tensor]) -> None:
        _load(self._model.network, tensors)

    def gradients(self, rows: Sequence[int], size: int) -> float:
        sequences = [self._job.examples[row] for row in rows]
        tokens, total = self._model.count_targets(sequences), 0.0
        for group in self._model.passes(sequences, size):
            part = [sequences[index] for index in group]
            loss = self._model.summed_loss(part, self._job.noise) / tokens
            loss.backward()
            total += loss.item()
        return total
