"""The diagnostic that edits a model's state, and tests whether its predictions follow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from evaluation.activations import HasActivations, ScoresEditedReplies
from evaluation.asking import reader_of
from evaluation.checks import CardTest
from evaluation.diagnostics.interventions import outcomes, patching, reporting, token_edits, trials
from evaluation.diagnostics.interventions.editor import edits_parts
from evaluation.diagnostics.interventions.outcomes import (
    ERRORS,
    MODEL,
    RANDOM_WEIGHTS,
    SUCCESS,
    Outcome,
)
from evaluation.diagnostics.interventions.tuning import tuned_editor
from evaluation.diagnostics.sequences.explaining import listed_probabilities
from evaluation.kinds import EXAMPLE, STEP, Diagnostic, ItemFacts, Method, Subject, Trial, require
from evaluation.protocols import BeyondLimits
from evaluation.results import Explanation, Item, Metric, MetricInfo, Report, UnitResult
from simulators.kinds import Ability, Several, UserError, advanced
from simulators.token_worlds import TokenWorld
from simulators.worlds import CORRECT, Json, QuestionWorld, World

_SEQUENCES, _PAIRS = 200, 32
_MAX_PAIRS = 2000


class Intervention(Diagnostic):
    """Edits the state in a model's activations, and tests whether its predictions follow."""

    kind: Literal["intervention"] = "intervention"
    title = "Intervention"
    needs = frozenset({Ability.EDITABLE_STATE, Ability.HIDDEN_STATES})
    featured = (SUCCESS,)
    verdict_meanings: ClassVar[Mapping[str, str]] = {
        CORRECT: "The model's prediction follows the edit.",
        "not_followed": "The model's prediction does not follow the edit.",
    }
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        SUCCESS: MetricInfo(
            "Intervention success",
            "How often predictions follow the new state after it is written into the model's "
            "activations",
            best="high",
            share=True,
        ),
        ERRORS: MetricInfo(
            "Intervention errors",
            "The mean number of illegal or missing moves among the model's top moves, after the "
            "board is edited in its activations",
            best="low",
            lowest=0,
        ),
    }
    card_tests = (
        CardTest(
            "uses_state",
            ERRORS,
            "After an edit of the board, the model's top moves have {} errors.",
            priority=1,
        ),
        CardTest(
            "uses_state",
            SUCCESS,
            "Predictions follow an edit of the state in {} of trials.",
            priority=2,
        ),
    )
    trivial_controls: ClassVar[Mapping[str, str]] = {
        outcomes.NO_EDIT: "No edit gives",
        outcomes.RANDOM_DIRECTION: "A random direction gives",
        RANDOM_WEIGHTS: "Random weights give",
    }

    n: int | None = Field(None, ge=1, le=10_000)
    """Held-out prefixes, or pairs of prompts. By default 200 prefixes, or 32 pairs."""
    samples: int = advanced(600, ge=10, le=20_000)
    """For tokens: the `train` sequences that give the states' mean activations and probes."""
    dev_items: int | None = advanced(None, ge=4, le=1000)
    """The `dev` items on which the scale and the layers are chosen. By default 100, or 16 pairs."""
    scale: float | None = advanced(None, gt=0, le=100)
    """For tokens: the multiple of the difference between two states that is added. By default it
    is chosen on `dev`.
    """
    layers: Several[Annotated[int, Field(ge=1, le=1000)]] = advanced((), max_length=200)
    """The layers to edit, counted from 1. By default they are chosen on `dev`, and prompts are
    patched in up to eight evenly spaced layers.
    """
    random_weights: bool = advanced(True)
    """Also edit an untrained copy of the model, as a control. This doubles the memory needed."""

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        return [ERRORS, SUCCESS] if isinstance(world, TokenWorld) and world.is_board else [SUCCESS]

    def check(self, world: World) -> None:
        if isinstance(world, TokenWorld):
            if world.is_board and not edits_parts(world):
                raise UserError(f"kind: {world.title} sets is_board, so it needs edited_states too")
            return
        if self.scale:
            raise UserError(
                "scale: it applies only to tokens, as a prompt's activations are copied"
            )
        if (self.n or 0) > _MAX_PAIRS:
            raise UserError(f"n: at most {_MAX_PAIRS:,} pairs of prompts can be patched")

    def check_method(self, method: Method) -> None:
        if method.scaffolded or Ability.WORKING in method.needs:
            raise UserError(
                f"kind: {self.title} scores a direct answer, which a model does not give after "
                f"{method.title}. Use another method"
            )

    def model_copies(self) -> int:
        return 1 + self.random_weights

    def units(self, world: World, subject: Subject) -> list[str]:
        return [MODEL, *[RANDOM_WEIGHTS] * self.random_weights]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        model = require(reader_of(subject.model, world), HasActivations)
        for unit in units:
            outcome, items = Outcome("no untrained copy of this model can be made"), list[Item]()
            if unit == MODEL:
                outcome, items = self._test(world, model, seed, subject.heartbeat, is_model=True)
            elif untrained := model.with_random_weights(seed):
                try:
                    outcome, _ = self._test(
                        world, untrained, seed, subject.heartbeat, is_model=False
                    )
                except BeyondLimits as error:
                    outcome = Outcome(str(error))
            yield UnitResult({unit: vars(outcome)}, items)

    def _test(
        self,
        world: World,
        network: HasActivations,
        seed: int,
        heartbeat: Callable[[], None],
        *,
        is_model: bool,
    ) -> tuple[Outcome, list[Item]]:
        layers = sorted({layer - 1 for layer in self.layers})
        if not isinstance(world, TokenWorld):
            source = require(world, QuestionWorld)
            dev = patching.pairs(source, "dev", self.dev_items or _PAIRS // 2)
            tests = patching.pairs(source, "id", self.n or _PAIRS)
            reader = require(network, ScoresEditedReplies)
            return patching.run(reader, dev, tests, layers, seed, with_controls=is_model)
        editor = tuned_editor(
            world,
            network,
            samples=self.samples,
            dev_items=self.dev_items or _SEQUENCES // 2,
            heartbeat=heartbeat,
            scale=self.scale,
            layers=layers,
        )
        drawn = trials.draw(editor, "id", count := self.n or _SEQUENCES, trials.DELAYS)
        outcome, items = token_edits.run(editor, drawn, seed, with_controls=is_model)
        return replace(outcome, coverage=token_edits.coverage(editor, count)), items

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        return reporting.report(self.metric_names(world), units)

    def explain(self, world: World, item: Item) -> Explanation:
        if not (predicted := listed_probabilities(item.output)):
            return Explanation()
        edited, unedited = map(listed_probabilities, item.gold.split("Without it:", 1))
        truths = {"Truth without the edit": unedited, "Truth after the edit": edited}
        return Explanation(columns=truths | {"Edited model": predicted})

    def item_id_prefix(self, metric: str) -> str:
        return outcomes.HEADLINE_ITEM

    def trial(self, item: ItemFacts, seed: int) -> Trial | None:
        """One prefix serves every delay, so each delay's items are compared on their own."""
        _, *condition, _ = item.id.split("-")
        is_example = item.id.endswith(EXAMPLE)
        return None if is_example else Trial(" ".join(condition), [item.id, item.given])

    def pass_caveat(self, metrics: Sequence[Metric]) -> str | None:
        """A patched prompt is nearly another input, and a table of answers would follow it too."""
        if not any("position" in metric.labels for metric in metrics):
            return None
        overall = next(metric for metric in metrics if not metric.labels)
        return (
            f"The answer follows activations from a changed prompt in {overall.value:.0%} of "
            "pairs. That shows that it depends on the changed number, but not that the model uses "
            "a state: one that looks its answers up would do the same."
        )

    def failure_caveat(self, metrics: Sequence[Metric]) -> str | None:
        """A model that carries no state, but follows an edit at once, may only be rereading."""
        overall = next((m for m in metrics if not m.labels), None)
        final = (m for m in metrics if STEP not in m.labels)
        at_once = [m for m in final if (m.name, m.labels.get("delay")) == (SUCCESS, 0)]
        edited = next((m for m in at_once if "control" not in m.labels), None)
        if not (overall and edited and overall.name == SUCCESS and edited.low is not None):
            return None
        best_control = max((m.value or 0 for m in at_once if m is not edited), default=0)
        is_residual = (overall.note or "").startswith(outcomes.SITE_NAMES["residual"])
        if not is_residual or edited.low <= best_control:
            return None
        return (
            f"The next prediction follows an edit of the state in {edited.value:.0%} of trials, "
            f"and later ones in {overall.value:.0%}. That does not prove that the model lacks a "
            "state: a transformer may recompute it from the prefix."
        )
