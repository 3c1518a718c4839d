"""A network from scratch that reads and writes characters, behind the lab's model protocols."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from evaluation.activations import ActivationEdit, Site
from evaluation.models.scratch import Scratch
from evaluation.protocols import Array, Example, Prompt, Reply, Sampling, TrainingJob, Workspace
from evaluation.streaming.examples import StreamedExamples
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.worlds import Json
from workers.models import devices
from workers.models.inference.padding import pad
from workers.models.inference.sampling import draw_token
from workers.models.scratch import characters, networks
from workers.models.scratch.base import ScratchNetwork
from workers.models.scratch.characters import END, REPLY, START, Encoded, encode_example
from workers.models.scratch.coupled_transformer import CoupledTransformer
from workers.models.scratch.networks import SequenceNetwork
from workers.models.scratch.text_transformer import TextTransformer

# A prompt's `answer_length` is ample for subword tokens, which may be longer than a character.
_CHARACTERS_PER_TOKEN = 2
# The limit on rows × positions × width × layers in the cache of one batch of replies.
_CPU_CACHE, _GPU_CACHE = 2**24, 2**29
# Dropping the rows that have ended copies the cache, so it waits until this share have ended.
_ENDED_SHARE = 0.2


def _encode_opening(prompt: Prompt) -> Encoded:
    """Encodes any solved examples and the prompt, with the forced opening as the answer."""
    shots = b"".join(encode_example(shot).ids for shot in prompt.shots)
    asked = encode_example(Example(prompt.text, prompt.opening, ends=False))
    return Encoded(shots + asked.ids, len(shots) + asked.prompt_length)


def _tokens_in(prompt: str, length: int) -> int:
    return len(characters.encode(prompt[:length])) + (length == len(prompt))


@dataclass
class _Row:
    """One reply while it is decoded."""

    given: bytes
    limit: int
    sampling: Sampling | None
    written: list[int] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return self.written[-1:] == [END]

    @property
    def is_done(self) -> bool:
        return self.has_ended or len(self.written) >= self.limit

    def token_at(self, position: int, likeliest: int, logits: Callable[[], Tensor]) -> int:
        """Returns the row's token at its next position, and records it if the network wrote it."""
        if position < len(self.given):
            return self.given[position]
        if not self.is_done:
            count = len(self.written)
            self.written.append(
                draw_token(logits(), self.sampling, count) if self.sampling else likeliest
            )
        return self.written[-1]


def build(spec: Scratch, seed: int) -> SequenceNetwork:
    """Returns a new network for the character vocabulary, initialised on the CPU."""
    if spec.architecture != "transformer":
        return networks.build(spec, characters.SIZE, seed)
    torch.manual_seed(seed)
    transformer = CoupledTransformer if spec.positions == "coupled" else TextTransformer
    return transformer(spec, characters.SIZE).eval()


@dataclass(frozen=True)
class CharacterModel(ScratchNetwork):
    """Generates replies, scores them and trains on them, one character at a time."""

    batch_size = 256
    batch_sensitive = False

    @classmethod
    def open(cls, spec: Scratch, seed: int, device: str, heartbeat: Callable[[], None]) -> Self:
        devices.tune_cpu()
        return cls(spec, build(spec, seed).to(devices.choose_device(device)), heartbeat)

    def reads(self) -> Json:
        return {"characters": characters.SIZE}

    def fresh_network(self, seed: int) -> SequenceNetwork:
        return build(self.spec, seed)

    @property
    def _context(self) -> int:
        """The most positions that the network can read."""
        is_bounded = isinstance(self.network, TextTransformer) and self.network.positions
        return self.spec.context if is_bounded else sys.maxsize

    def embedded(self, sequences: Sequence[bytes]) -> tuple[Tensor, int]:
        ids, _ = pad([bytes([START]) + ids for ids in sequences], filler=0, side="right")
        return self.network.embed(ids.to(self.device)), 1

    def activations(
        self, prefixes: PrefixSet, site: Site = "residual", edit: ActivationEdit | None = None
    ) -> Array:
        """A whole prompt is read at the token after it, from which the reply is predicted."""
        prompts = prefixes.sequences
        lengths = [
            [_tokens_in(prompt, length) for length in read]
            for prompt, read in zip(prompts, prefixes.lengths, strict=True)
        ]
        encoded = [characters.encode(prompt) + bytes([REPLY]) for prompt in prompts]
        edit = self._in_tokens(edit, prefixes)
        return super().activations(PrefixSet(encoded, lengths), site, edit)

    def _in_tokens(self, edit: ActivationEdit | None, prefixes: PrefixSet) -> ActivationEdit | None:
        if not edit:
            return None
        edit.check(prefixes.lengths, self.spec.shape().layers)
        return edit.in_tokens(lambda row, length: _tokens_in(prefixes.sequences[row], length))

    def reply_log_probabilities(
        self, prompts: Sequence[str], replies: Sequence[str], edit: ActivationEdit | None = None
    ) -> Array:
        starts = [characters.encode(prompt) + bytes([REPLY]) for prompt in prompts]
        answers = list(map(characters.encode, replies))
        rows = list(map(bytes.__add__, starts, answers))
        lengths = [range(len(start), len(row)) for start, row in zip(starts, rows, strict=True)]
        edit = self._in_tokens(edit, PrefixSet.whole(prompts))
        [logits] = super().activations(PrefixSet(rows, lengths), "logits", edit)
        targets = torch.tensor(list(b"".join(answers)))
        losses = F.cross_entropy(torch.from_numpy(logits), targets, reduction="none")
        return -torch.stack([part.sum() for part in losses.split(list(map(len, answers)))]).numpy()

    def passes(
        self, sequences: Sequence[Encoded | bytes], max_rows: int = 2**31
    ) -> Iterator[list[int]]:
        """A prefix that the transformer computes once does not count towards a pass's size."""
        rows = [sequence.ids for sequence in sequences if isinstance(sequence, Encoded)]
        if rows and isinstance(self.network, TextTransformer):
            shared = characters.shared_length(rows)
            # Each row's attention still reads the prefix, at about a quarter of the full cost.
            # A further pass reads the prefix again, and its new shapes need new kernels.
            return self._grouped([ids[shared * 3 // 4 :] for ids in rows], max_rows, 3 * shared)
        return super().passes(sequences, max_rows)

    def _token_losses(self, examples: Sequence[Encoded]) -> Tensor:
        """Returns the cross-entropy of each token of the answers, one example after another."""
        ids, is_answer = pad([example.ids for example in examples], filler=0, side="right")
        starts = torch.tensor([example.prompt_length for example in examples])
        is_answer = is_answer.bool() & (torch.arange(ids.shape[1]) >= starts[:, None])
        for row, example in enumerate(examples):
            for start, stop in example.unscored:
                is_answer[row, start:stop] = False
        ids, first = ids.to(self.device), int(starts.min())
        if isinstance(self.network, TextTransformer):
            hidden = self.network.outputs_from(ids[:, :-1], first - 1, self._is_mixed)
        else:
            embedded = self.network.embed(ids[:, :-1])
            hidden = self.network.last_layer(embedded, self._is_mixed)[:, first - 1 :]
        is_answer = is_answer[:, first:].to(self.device)
        logits = self._head(hidden[is_answer])
        return F.cross_entropy(logits, ids[:, first:][is_answer], reduction="none")

    def count_targets(self, sequences: Sequence[Encoded]) -> int:
        return sum(example.targets for example in sequences)

    def summed_loss(self, sequences: Sequence[Encoded], noise: float = 0) -> Tensor:
        losses = self._token_losses(sequences)
        firsts = [0, *accumulate(example.targets for example in sequences[:-1])]
        extra_weights = losses.new_tensor([example.first_weight - 1 for example in sequences])
        return losses.sum() + (extra_weights * losses[firsts]).sum()

    def loss(self, examples: Sequence[Example]) -> float:
        return super().loss(list(map(encode_example, examples)))

    def train(self, jobs: Sequence[TrainingJob], workspace: Workspace) -> list[Self]:
        return super().train(list(map(self._encoded, jobs)), workspace)

    def _encoded(self, job: TrainingJob) -> TrainingJob:
        encode = partial(
            characters.encode_for_training,
            first_weight=job.first_token_weight,
            limits={"method.max_length": job.max_length, "model.context": self._context},
        )
        if isinstance(job.examples, StreamedExamples):
            return replace(job, examples=job.examples.mapped(encode))
        return replace(job, examples=list(map(encode, job.examples)))

    @torch.inference_mode()
    def opening_probabilities(self, prompts: Sequence[Prompt]) -> list[float]:
        encoded, probabilities = list(map(_encode_opening, prompts)), [1.0] * len(prompts)
        for group in self.passes(encoded):
            batch = [encoded[index] for index in group]
            losses = self._token_losses(batch).split([example.targets for example in batch])
            for index, of_opening in zip(group, losses, strict=True):
                probabilities[index] = of_opening.sum().neg().exp().item()
        return probabilities

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        rows = list(map(self._row, prompts))
        width, layers, _ = self.spec.shape()
        budget = (_CPU_CACHE if self.device.type == "cpu" else _GPU_CACHE) // (width * layers)
        waiting = sorted(rows, key=lambda row: -len(row.given))
        while waiting:
            size = max(1, budget // (len(waiting[0].given) + waiting[0].limit))
            self._decode(waiting[:size])
            waiting = waiting[size:]
        return [
            Reply(
                prompt.opening + characters.decode(row.written[: -1 if row.has_ended else None]),
                "".join(f"{shot.prompt}\n{shot.answer}\n\n" for shot in prompt.shots) + prompt.text,
                cut_off=not row.has_ended,
            )
            for prompt, row in zip(prompts, rows, strict=True)
        ]

    def _row(self, prompt: Prompt) -> _Row:
        given = _encode_opening(prompt)
        wanted = given.prompt_length + _CHARACTERS_PER_TOKEN * prompt.answer_length
        if len(given) >= self._context:
            raise UserError(
                f"model.context: a prompt has {len(given):,} tokens, but only {self._context:,} "
                "positions are learned. Launch it with more."
            )
        return _Row(given.ids, max(1, min(wanted, self._context) - len(given)), prompt.sampling)

    @torch.inference_mode()
    def _decode(self, rows: Sequence[_Row]) -> None:
        """Advances all rows through the same positions, so that no row needs padding.

        A row with a longer prompt is still fed that prompt while the others begin their replies.
        """
        network, position = self.network, min(len(row.given) for row in rows)
        hidden, memory = network.begin([row.given[:position] for row in rows])
        while True:
            self.heartbeat()
            logits = network.head(hidden).float().cpu()
            tokens = [
                row.token_at(position, likeliest, partial(logits.select, 0, index))
                for index, (row, likeliest) in enumerate(
                    zip(rows, logits.argmax(-1).tolist(), strict=True)
                )
            ]
            kept = [index for index, row in enumerate(rows) if not row.is_done]
            if not kept:
                return
            if len(kept) > (1 - _ENDED_SHARE) * len(rows):
                kept = list(range(len(rows)))
            chosen, ids = torch.tensor([kept, [tokens[i] for i in kept]], device=self.device)
            hidden, memory = network.extend(memory, chosen, ids)
            rows, position = [rows[index] for index in kept], position + 1
