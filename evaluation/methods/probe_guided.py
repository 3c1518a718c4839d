"""LoRA fine-tuning with an auxiliary loss from a linear probe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from evaluation import features
from evaluation.asking import PromptedAnswerer
from evaluation.kinds import Method, Subject, require
from evaluation.methods.lora import ADAPTER, AdapterTraining, last_adapter
from evaluation.methods.training import load_trained
from evaluation.protocols import (
    TRAINING,
    Answerer,
    Files,
    ReadOut,
    TextModel,
    TrainingJob,
    Workspace,
)
from evaluation.regression import ridge
from evaluation.statistics import standardiser
from simulators.extras import HasQuantities
from simulators.kinds import Ability, UserError, advanced
from simulators.worlds import QuestionWorld, World

_CONTROL = "control training"
_CONTROL_ADAPTER = f"control-{ADAPTER}"


class ProbeGuided(AdapterTraining):
    """Continues a LoRA run, with an added loss that makes derived quantities readable."""

    kind: Literal["probe_guided"] = "probe_guided"
    title = "Probe-guided"
    needs = AdapterTraining.needs | {Ability.QUANTITIES, Ability.INTERNALS, Ability.ADAPTER}

    weight: float = advanced(0.3, ge=0, le=1000)
    """Weight of the linear probe's squared error in the loss, on standardised quantities."""
    probe_samples: int = advanced(600, ge=10, le=20_000)
    """Items of `train` on which the probe is fitted. A quarter as many of `dev` pick its layer."""
    control: bool = advanced(True)
    """Also continue plain LoRA on the same items for as many steps, and test it as a control."""

    def check(self, world: World, earlier: Sequence[Method]) -> None:
        super().check(world, earlier)
        if any(method.trains_all_weights() for method in earlier) and not last_adapter(earlier):
            raise UserError("kind: it continues an adapter, but that run trained all weights")

    def training_stages(self) -> dict[str, int]:
        return {TRAINING: self.steps} | ({_CONTROL: self.steps} if self.control else {})

    def job(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> TrainingJob:
        train, facts = features.questions_with_quantities(world, "train", self.probe_samples)
        dev, dev_facts = features.questions_with_quantities(
            world, "dev", max(10, self.probe_samples // 4)
        )
        reference = features.derived_quantities(facts)
        fits = ridge.fit_layers(
            features.activations(subject.model, train),
            standardiser(reference)(reference),
            features.activations(subject.model, dev),
            standardiser(reference)(features.derived_quantities(dev_facts)),
            workspace.heartbeat,
        )
        layer = ridge.best_layer(fits)
        workspace.note({"read_out_layer": layer + 1})
        job = super().job(subject, world, seed, workspace)
        question = require(world, QuestionWorld).question_at
        split = world.training_split(seed)
        trained_on = [question(split, subject.items_seen + i) for i in range(len(job.examples))]
        values = features.derived_quantities(
            list(map(require(world, HasQuantities).quantities, trained_on))
        )
        targets = standardiser(reference)(values)
        read_out = ReadOut(layer, fits[layer].weights, fits[layer].bias, targets, self.weight)
        return replace(job, read_out=read_out)

    def prepare(self, subject: Subject, world: World, seed: int, workspace: Workspace) -> None:
        super().prepare(subject, world, seed, workspace)
        if self.control and not workspace.kept(_CONTROL_ADAPTER):
            job = super().job(subject, world, seed, workspace)
            self.train(subject.model, replace(job, name=_CONTROL), _CONTROL_ADAPTER, workspace)

    def controls(self, before: Subject, world: World, files: Files) -> dict[str, Answerer]:
        if not self.control:
            return {}
        model = require(load_trained(before.model, files, _CONTROL_ADAPTER), TextModel)
        return {"plain LoRA": PromptedAnswerer(model, require(world, QuestionWorld))}
