"""Fine-tuning of text models, with low-rank adapters (LoRA) or with all weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Annotated, Literal

from pydantic import Field

from evaluation.asking import plain_answerer, solved_examples
from evaluation.kinds import Method, Subject, require
from evaluation.methods.training import MAX_SAMPLES, Training
from evaluation.protocols import Answerer, Example, Files, LoraWeights, TrainingJob, Workspace
from evaluation.streaming.examples import StreamedExamples
from simulators.kinds import Ability, Several, UserError, advanced
from simulators.worlds import Question, QuestionWorld, SequenceWorld, World

ADAPTER = "adapter"
_QUESTIONS_AT_ONCE = 256
_EXAMPLES_PER_PART = 512

LayerName = Annotated[str, Field(max_length=100, pattern=r"^[\w.]+$")]


class TextTraining(Training):
    """The base class of methods that train a text model. They differ in their training data."""

    needs = frozenset({Ability.QUESTIONS, Ability.TRAINING})

    samples: int | None = advanced(None, ge=1, le=100_000_000)
    """Distinct training items. By default, enough that none repeats (at most 200,000). A network
    from scratch can take more, which are then generated during training."""
    gradient_checkpointing: bool = advanced(False)
    """Recompute activations, to train in much less memory."""
    max_length: int | None = advanced(None, ge=1, le=1_000_000)
    """Refuse to train if an example has more tokens. By default, the model's context length."""
    optimiser: Literal["adamw", "muon"] = advanced("adamw")
    """For a network from scratch: `muon` updates the hidden matrices with Muon, as in Pretrain."""

    def adapter(self) -> LoraWeights | None:
        """Returns the shape of the adapter to train, or None if all weights are trained."""
        return None

    def trains_all_weights(self) -> bool:
        return self.adapter() is None

    @property
    def result_folder(self) -> str:
        return ADAPTER if self.adapter() else super().result_folder

    def streams_text(self) -> bool:
        """Returns whether its examples are too many to be generated before the first step."""
        return self.training_items_used() > MAX_SAMPLES

    def sequence_world(self, world: World) -> SequenceWorld | None:
        return None if isinstance(world, QuestionWorld) else super().sequence_world(world)

    def training_examples(
        self, subject: Subject, world: QuestionWorld, questions: Sequence[Question]
    ) -> list[Example]:
        """Returns the training examples for these questions: by default, their correct answers."""
        return solved_examples(world, questions)

    def job(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> TrainingJob:
        examples, dev = (
            self.fresh_sequences(subject, sequence_world, seed)
            if (sequence_world := self.sequence_world(world))
            else self._fresh_examples(subject, require(world, QuestionWorld), seed, workspace)
        )
        return replace(
            self.plain_job(examples, dev, seed),
            weights=self.adapter(),
            gradient_checkpointing=self.gradient_checkpointing,
            max_length=self.max_length,
            optimiser=self.optimiser,
        )

    def _fresh_examples(
        self, subject: Subject, world: QuestionWorld, seed: int, workspace: Workspace
    ) -> tuple[Sequence[Example], list[Example]]:
        split = world.training_split(seed)
        if self.streams_text():
            # Other processes generate these examples, and have no model.
            without_model = Subject(None, None, items_seen=subject.items_seen)
            make = partial(self._part_of_examples, without_model, world, split)
            examples: Sequence[Example] = StreamedExamples(
                make, self.training_items_used(), _EXAMPLES_PER_PART
            )
        else:
            examples = self._all_examples(subject, world, split, workspace)
        dev = self.training_examples(subject, world, world.questions("dev", self.dev_items))
        return examples, self._not_empty(dev)

    def _all_examples(
        self, subject: Subject, world: QuestionWorld, split: str, workspace: Workspace
    ) -> list[Example]:
        examples = list[Example]()
        unused_indices = range(subject.items_seen, subject.items_seen + self.training_items_used())
        for start in range(0, len(unused_indices), _QUESTIONS_AT_ONCE):
            workspace.heartbeat()
            questions = [
                world.question_at(split, i)
                for i in unused_indices[start : start + _QUESTIONS_AT_ONCE]
            ]
            examples += self.training_examples(subject, world, questions)
            if not self.samples and len(examples) >= len(unused_indices):
                break
        return self._not_empty(examples)

    def _part_of_examples(
        self, subject: Subject, world: QuestionWorld, split: str, part: int, size: int
    ) -> list[Example]:
        """Returns examples of one part's items. They repeat if the items give too few."""
        examples, first = list[Example](), part * _EXAMPLES_PER_PART
        for index in range(first, first + _EXAMPLES_PER_PART):
            question = world.question_at(split, subject.items_seen + index)
            examples += self.training_examples(subject, world, [question])
            if len(examples) >= size:
                break
        return list(islice(cycle(self._not_empty(examples)), size))

    def _not_empty(self, examples: list[Example]) -> list[Example]:
        if not examples:
            raise UserError(
                f"method: {self.title} found nothing to train on in this world's items. "
                "It needs questions about the final state, or more samples and dev_items."
            )
        return examples

    def answerer(self, subject: Subject, world: World, seed: int, files: Files) -> Answerer | None:
        return plain_answerer(subject.model, world)


class AdapterTraining(TextTraining):
    """The base class of methods that can train a LoRA adapter."""

    offers = frozenset({Ability.ADAPTER})

    rank: int = advanced(16, ge=1, le=512)
    """Rank of each adapted layer's update."""
    alpha: float = advanced(32.0, gt=0, le=4096)
    """The update is scaled by alpha / rank."""
    targets: Several[LayerName] = advanced((), max_length=50)
    """Layers or blocks to adapt, such as `q_proj, v_proj` or `layers.20`. By default, all."""

    def adapter(self) -> LoraWeights | None:
        return LoraWeights(self.rank, self.alpha, self.targets)

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        super().check(world, earlier)
        adapter, continued = self.adapter(), last_adapter(earlier)
        for name in () if adapter else ("rank", "alpha", "targets"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise UserError(f"{name}: it applies only with weights: lora")
        if adapter and continued and adapter != continued:
            raise UserError(
                "rank: this run continues an earlier adapter, so it needs that adapter's "
                f"rank ({continued.rank}), alpha ({continued.alpha:g}) and "
                f"targets ({', '.join(continued.targets) or 'none given'})"
            )


def last_adapter(methods: Sequence[Method]) -> LoraWeights | None:
    """Returns the adapter that these methods leave. Training all weights merges an earlier one."""
    trainings = [method for method in methods if isinstance(method, TextTraining)]
    return trainings[-1].adapter() if trainings else None


class ChoosesWeights(AdapterTraining):
    """The base class of methods that train either an adapter or all weights."""

    weights: Literal["lora", "all"] = "lora"
    """Train a LoRA adapter or all weights. A network from scratch always trains all."""

    def adapter(self) -> LoraWeights | None:
        return super().adapter() if self.weights == "lora" else None

    def label(self) -> str:
        return super().label() + self.weights_label()

    def weights_label(self) -> str:
        return " (all weights)" * (self.weights == "all")


class Lora(AdapterTraining):
    """Fine-tunes a low-rank adapter on answers or sequences, keeping the lowest `dev` loss."""

    kind: Literal["lora"] = "lora"
    title = "LoRA"
    needs = frozenset({Ability.TRAINING})
