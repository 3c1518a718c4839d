"""The part of a step that needs the model: its predictions, its probe and the edit of its state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evaluation.activations import ActivationEdit, HasActivations
from evaluation.diagnostics.beliefs.fitting import BeliefMaps, fit_maps
from evaluation.diagnostics.interventions.editor import StateEditor, StateProbes
from evaluation.diagnostics.interventions.tuning import tuned_editor
from evaluation.diagnostics.probes.targets import probe_data
from evaluation.exploring import edits, readings, truth
from evaluation.exploring.steps import Step
from evaluation.kinds import require
from evaluation.model_limits import HasLimits
from evaluation.protocols import Array, SequenceModel
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.kinds import Ability, UserError
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import Json

_SAMPLES, _DEV_ITEMS = 600, 100
_LARGE_MODEL_DIVISOR = 4
_LARGE_VOCABULARY = 500
"""A map with more nodes than this needs a probe with as many classes, which is slow to fit."""
_NOT_FINITE = "The model's outputs are not finite numbers."
_NOT_BY_LINK = (
    "For a model or a world this large, fitting the probe and the edit can take minutes, so a "
    "share link cannot start it. Ask someone in the lab to press “Fit the probe”."
)

Answer = dict[str, Json]


@dataclass(frozen=True)
class _Fitted:
    """The probe and the editor of one model, each as far as it could be fitted."""

    probe: StateProbes | BeliefMaps | None = None
    editor: StateEditor | None = None
    why_no_probe: str = ""
    why_no_edit: str = ""


@dataclass(frozen=True)
class Explorer:
    """Answers for one loaded model. It fits the probe and the editor once, when first needed."""

    world: TokenWorld
    """The world, narrowed to the prefixes that the model can read."""
    model: SequenceModel
    is_large: bool = False
    """Whether fitting may take minutes. It then waits to be asked for, and uses fewer sequences."""
    heartbeat: Callable[[], None] = lambda: None

    def answer(self, step: Step, show_early: Callable[[Answer], None] = lambda _: None) -> Answer:
        """Returns all that the page shows of the model. `show_early` gets the probabilities alone
        if the rest has to wait for fitting.
        """
        world, tokens = self.world, step.tokens
        state = world.path(tokens)[-1]
        columns, notes = {"true": self._true(tokens, state)}, []
        if isinstance(self.model, HasLimits) and len(tokens) < self.model.shortest_prefix:
            notes.append("The model has no start token, so it predicts nothing before the first.")
        elif columns["true"].any():
            columns["model"] = _finite(self.model.follow([tokens]).probabilities[0])
            if len(tokens) < world.given_tokens:
                notes.append("This token states the task, so the model is not scored on it.")
        answer: Answer = {"table": truth.token_table(world, columns), "notes": notes}
        is_fitted = "_fitted" in vars(self)
        is_slow = not is_fitted and (self.is_large or len(world.vocabulary()) > _LARGE_VOCABULARY)
        if reason := self._why_closed() or (_NOT_BY_LINK if is_slow and step.is_shared else ""):
            return answer | {"no_probe": reason, "no_edit": reason if step.edit else ""}
        if is_slow and not (step.wants_probe or step.edit):
            return answer | {"offers_probe": True}
        if not is_fitted:
            show_early(answer)
        answer |= self._choices(step)
        edit, edited_state = None, None
        if step.edit:
            try:
                edit, edited_state, outcome = self._edited(step, columns)
                answer |= outcome
            except UserError as error:
                answer["no_edit"] = f"The edit is left out. {error}"
        answer |= self._reading(tokens, edit, edited_state)
        return answer | {"marks": self._marks(answer, edited_state)}

    def _true(self, tokens: TokenSequence, state: State) -> Array:
        legal = truth.legal_after(self.world, tokens, state)
        return truth.true_probabilities(self.world, legal, state)

    def _why_closed(self) -> str:
        if not isinstance(self.model, HasActivations):
            return "This model has no activations, so there is no state to read or to set."
        if isinstance(self.model, HasLimits) and (
            reason := self.model.why_unable(Ability.HIDDEN_STATES)
        ):
            return f"There is no state to read or to set, as {reason}."
        return ""

    @property
    def _network(self) -> HasActivations:
        return require(self.model, HasActivations)

    @property
    def _sizes(self) -> tuple[int, int]:
        divisor = _LARGE_MODEL_DIVISOR if self.is_large else 1
        return _SAMPLES // divisor, _DEV_ITEMS // divisor

    @cached_property
    def _fitted(self) -> _Fitted:
        world, network, (samples, dev_items) = self.world, self._network, self._sizes
        if isinstance(world, BeliefWorld):
            maps = fit_maps(world, network, samples, dev_items, self.heartbeat)
            reason = "The tokens fix only a belief here, so there is no single state to set."
            return _Fitted(maps, None, _NOT_FINITE, reason)
        editor, why_no_edit = None, ""
        try:
            editor = tuned_editor(
                world, network, samples=samples, dev_items=dev_items, heartbeat=self.heartbeat
            )
            probes = editor.probes
        except UserError as error:
            why_no_edit = f"The state cannot be set: {str(error).rstrip('.')}."
            data = probe_data(world, network, [("train", samples), ("dev", dev_items)])
            probes = StateProbes(network, "residual", data, self.heartbeat)
        try:
            _ = probes.best_layer
        except UserError as error:
            return _Fitted(None, editor, f"No probe can be fitted: {error}.", why_no_edit)
        return _Fitted(probes, editor, "", why_no_edit)

    def _targets(self, tokens: TokenSequence) -> dict[str, edits.Target]:
        """Returns the states that can be set after the tokens. Raises UserError if none can."""
        world, editor, state = self.world, self._fitted.editor, self.world.path(tokens)[-1]
        if editor is None:
            raise UserError(self._fitted.why_no_edit)
        if len(tokens) < (first := max(world.given_tokens, 1)):
            raise UserError(f"The state can be set from token {first} on.")
        if not truth.legal_after(world, tokens, state):
            raise UserError("The state cannot be set once the sequence has ended.")
        if not (targets := edits.named_targets(editor, state)):
            raise UserError(
                "This state is too rare in the training sequences to be edited. Try an earlier "
                "step, or let the world's edited_states change one part of a state."
            )
        return targets

    def _choices(self, step: Step) -> Answer:
        """Returns the edits that the user can choose at this step, from a list or on the board."""
        try:
            targets = self._targets(step.tokens)
        except UserError as error:
            return {} if step.edit else {"no_edit": str(error)}
        chosen = step.edit if step.edit_at == len(step.tokens) else None
        picks = [
            {"place": target.square, "title": target.title, "action": "edit"}
            | {"value": "" if name == chosen else name}
            for name, target in targets.items()
            if target.square is not None
        ]
        return {"targets": [(name, t.title) for name, t in targets.items()], "picks": picks}

    def _edited(
        self, step: Step, columns: dict[str, Array]
    ) -> tuple[ActivationEdit, State | None, Answer]:
        """Returns the edit, the state to which it has led by now, and what it has changed."""
        world, tokens, at = self.world, step.tokens, step.edit_at
        if (target := self._targets(tokens[:at]).get(step.edit)) is None:
            raise UserError(f"“{step.edit}” is not among the edits after token {at}.")
        editor = self._fitted.editor
        assert editor is not None
        paths = world.path(tokens)[at:], world.path(tokens[at:], target.state)
        edit = editor.edit([at], [paths[0][0]], [target.state])
        delays = edits.listed_delays(len(tokens) - at)
        prefixes = PrefixSet([tokens], [[at + delay for delay in delays]])
        before, after = (self._probabilities(prefixes, change) for change in (None, edit))
        truths = [
            [self._true(tokens[: at + d], path[d]) for path in paths if d < len(path)]
            for d in delays
        ]
        effects = [
            {"delay": delay} | edits.effect(old, new, both, world.least_difference())
            for delay, old, new, both in zip(delays, before, after, truths, strict=True)
            if both[0].any()  # nothing is predicted after the end
        ]
        edited: Answer = {"title": target.title, "effects": effects, "broken": "", "now": ""}
        state, weights = None, columns["true"]
        if len(paths[1]) < len(paths[0]):
            name = world.vocabulary()[tokens[at + len(paths[1]) - 1]]
            edited["broken"] = (
                f"Token {at + len(paths[1])}, “{name}”, is illegal from the edited state, so "
                "there is no edited truth after it."
            )
        else:
            state, columns = paths[1][-1], columns | {"edited_true": truths[-1][1]}
            if (in_both := weights * (columns["edited_true"] > 0)).any():
                weights = in_both
            if not truth.has_ended(world, tokens):
                edited["now"] = truth.state_title(world, state)
                edited |= readings.labels_picture(world, tokens, world.probe_labels(state))
        first, last = editor.layers[0] + 1, editor.layers[-1] + 1
        layers = f"layer {first}" if first == last else f"layers {first} to {last}"
        return edit, state, {
            "edited": edited,
            "table": truth.token_table(world, columns | {"edited_model": after[-1]}),
            "random": truth.random_word(world, weights),
            "method": f"The edit has scale {editor.scale:g} in {layers}, as chosen on dev.",
        }  # fmt: skip

    def _probabilities(self, prefixes: PrefixSet, edit: ActivationEdit | None) -> Array:
        """Returns the next-token probabilities after each prefix, as `[prefix, token]`."""
        logits = self._network.activations(prefixes, "logits", edit)[0].astype(float)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return _finite(weights / weights.sum(axis=1, keepdims=True))

    def _reading(
        self, tokens: TokenSequence, edit: ActivationEdit | None, edited_state: State | None
    ) -> Answer:
        world, probe, prefix = self.world, self._fitted.probe, PrefixSet.whole([tokens])
        if probe is None:
            return {"no_probe": self._fitted.why_no_probe}
        if truth.has_ended(world, tokens):
            return {"no_probe": "There is no state to read after the end token."}
        # Any token may follow: only the prefix's place in a sequence matters here.
        is_probed = len(tokens) in world.probe_lengths((*tokens, 0), "id")
        if not tokens or not (is_probed or len(tokens) >= world.training_length()):
            return {"no_probe": "The probe does not read this step. Play a token."}
        if isinstance(probe, BeliefMaps):
            read = _finite(probe.predict(self._network.activations(prefix))[0])
            state = world.path(tokens)[-1]
            return {"probe": readings.belief_reading(require(world, BeliefWorld), state, read)}
        [labels] = probe.read(prefix, edit)
        reading = readings.state_reading(world, tokens, labels, edited_state)
        caption = (
            f"A linear probe of “{probe.target.name}” in layer {probe.best_layer + 1}, fitted on "
            f"{self._sizes[0]} training sequences."
        )
        if reading.get("figure") or reading.get("grid"):
            caption += " Frames mark where it differs from the true state."
        return {"probe": reading | {"caption": caption}}

    def _marks(self, answer: Answer, edited_state: State | None) -> list[dict[str, str]]:
        """Names the nodes to ring in the world's picture, where a state has a single label."""
        marks = []
        if answer.get("edited", {}).get("now"):
            [name, *more] = truth.first_labels(self.world, edited_state)
            marks += [] if more else [{"role": "set", "name": name}]
        if "probe" in answer:
            marks.append({"role": "probe", "name": answer["probe"]["text"]})
        return marks


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise UserError(_NOT_FINITE)
    return values
