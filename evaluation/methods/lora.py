from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from evaluation.asking import plain_answerer, solved
from evaluation.kinds import Method, Subject, kept_folder, require
from evaluation.protocols import (
    TRAINING,
    Answerer,
    Example,
    Files,
    LoraWeights,
    TrainableModel,
    TrainingJob,
    Workspace,
)
from simulators.kinds import Ability, Several, UserError, advanced
from simulators.worlds import Question, QuestionWorld, World

ADAPTER = "adapter"
MAX_SAMPLES = 200_000
_QUESTIONS_AT_ONCE = 256

LayerName = Annotated[str, Field(max_length=100, pattern=r"^[\w.]+$")]


def load_adapter(model: object, files: Files, name: str) -> TrainableModel:
    return require(model, TrainableModel).with_adapter(kept_folder(files, name))


class AdapterTraining(Method):
    """Base of the methods that train a LoRA adapter; they differ in what they teach."""

    needs = frozenset({Ability.QUESTIONS, Ability.TRAINING})
    offers = frozenset({Ability.ADAPTER})
    trains = True

    steps: int = Field(600, ge=1, le=1_000_000)
    """Optimiser steps."""
    learning_rate: float = advanced(1e-3, gt=0, le=1e6)
    """Peak rate of AdamW, reached after 3% of the steps; it falls to zero over the last 60%."""
    batch_size: int = advanced(8, ge=1, le=1024)
    """Examples in a step."""
    rank: int = advanced(16, ge=1, le=512)
    """Rank of each adapted layer's update."""
    alpha: float = advanced(32.0, gt=0, le=4096)
    """The update is scaled by alpha / rank."""
    targets: Several[LayerName] = advanced((), max_length=50)
    """Layers to adapt, such as `q_proj, v_proj`. By default every linear layer of the decoder."""
    samples: int | None = advanced(None, ge=1, le=MAX_SAMPLES)
    """Distinct training items. By default, enough that none repeats (at most 200,000)."""
    dev_items: int = advanced(32, ge=1, le=2000)
    """Items of the `dev` split on which checkpoints are compared, by loss."""
    dev_checks: int = advanced(4, ge=1, le=1000)
    """Checkpoints to compare, evenly spaced; the last is at the end."""
    micro_batch_size: int | None = advanced(None, ge=1, le=1024)
    """Examples in memory at once; gradients accumulate. It is halved whenever memory runs out."""
    gradient_checkpointing: bool = advanced(False)
    """Recompute activations, to train in much less memory."""
    max_length: int | None = advanced(None, ge=1, le=1_000_000)
    """Refuse to train if an example has more tokens. By default, the model's context length."""

    def weights(self) -> LoraWeights:
        return LoraWeights(self.rank, self.alpha, self.targets)

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        for method in earlier:
            if isinstance(method, AdapterTraining) and method.weights() != self.weights():
                raise UserError(
                    "rank: this run continues an earlier adapter, so it needs that adapter's "
                    f"rank ({method.rank}), alpha ({method.alpha:g}) and "
                    f"targets ({', '.join(method.targets) or 'none given'})"
                )

    def training_stages(self) -> dict[str, int]:
        return {TRAINING: self.steps}

    def items_taught(self) -> int:
        return self.samples or min(self.steps * self.batch_size, MAX_SAMPLES)

    def lessons(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        """The examples that these questions give."""
        return solved(world, questions)

    def job(
        self, subject: Subject, world: QuestionWorld, seed: int, workspace: Workspace
    ) -> TrainingJob:
        examples: list[Example] = []
        fresh = range(subject.items_seen, subject.items_seen + self.items_taught())
        for start in range(0, len(fresh), _QUESTIONS_AT_ONCE):
            workspace.pulse()
            questions = [
                world.question("train", i) for i in fresh[start : start + _QUESTIONS_AT_ONCE]
            ]
            examples += self.lessons(subject, world, questions)
            if not self.samples and len(examples) >= len(fresh):
                break
        dev = self.lessons(subject, world, world.questions("dev", self.dev_items))
        if not (examples and dev):
            raise UserError(
                f"method: {self.title} found nothing to teach in this world's items. "
                "It needs questions about the final state, or more samples and dev_items."
            )
        return TrainingJob(
            name=TRAINING,
            examples=examples,
            dev_loss=lambda candidate: candidate.loss(dev),
            dev_checks=self.dev_checks,
            weights=self.weights(),
            steps=self.steps,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            seed=seed,
            micro_batch_size=self.micro_batch_size,
            gradient_checkpointing=self.gradient_checkpointing,
            max_length=self.max_length,
        )

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        if not workspace.kept(ADAPTER):
            job = self.job(subject, require(world, QuestionWorld), seed, workspace)
            self.train(subject, job, ADAPTER, workspace)

    def train(self, subject: Subject, job: TrainingJob, name: str, workspace: Workspace) -> None:
        [trained] = require(subject.model, TrainableModel).train([job], workspace)
        with workspace.keep(name) as folder:
            trained.save_adapter(folder)
        workspace.discard(job.checkpoint)

    def restore(self, model: object, files: Files) -> TrainableModel:
        return load_adapter(model, files, ADAPTER)

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> Answerer | None:
        return plain_answerer(subject.model, world)


class Lora(AdapterTraining):
    """Fine-tunes a low-rank adapter, with loss on the answer only; `dev` picks the checkpoint."""

    kind: Literal["lora"] = "lora"
    title = "LoRA"
