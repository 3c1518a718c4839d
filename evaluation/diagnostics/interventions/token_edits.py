"""Runs the held-out trials of a token world, with the edit and with its controls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from evaluation.activations import ActivationEdit
from evaluation.diagnostics.interventions import outcomes, trials
from evaluation.diagnostics.interventions.editor import StateEditor
from evaluation.diagnostics.interventions.outcomes import EDIT, ERRORS, SUCCESS, Outcome
from evaluation.diagnostics.interventions.trials import DELAYS, EditTrial, Truths
from evaluation.diagnostics.sequences.base import describe_distribution
from evaluation.kinds import EXAMPLE
from evaluation.protocols import Array
from evaluation.results import Item
from simulators.worlds import CORRECT

_TRIALS_AT_ONCE = 512
_UNITS_WITH_ITEMS = 200
_NO_TRIALS = "no two states that training shows differ in their predictions after this delay"


def run(
    editor: StateEditor, drawn: Sequence[EditTrial], seed: int, *, with_controls: bool = True
) -> tuple[Outcome, list[Item]]:
    """Scores the trials after the edit, and also without it and after a random one."""
    world, random = editor.world, np.random.default_rng(seed)
    scores: dict[str, dict[str, list[tuple[int, int, float]]]] = {SUCCESS: defaultdict(list)}
    scores |= {ERRORS: defaultdict(list)} if world.is_board else {}
    # A wrapped module's narrower layers are padded with features that no edit reaches.
    is_used = sum(abs(mean) for mean in editor.means.values()) > np.zeros(1)
    items: list[Item] = []
    shown: set[tuple[int, bool]] = set()
    for start in range(0, len(drawn), _TRIALS_AT_ONCE):
        batch = drawn[start : start + _TRIALS_AT_ONCE]
        truths, edit = Truths.of(world, batch), trials.edit_for(editor, batch)
        edits: dict[str, ActivationEdit | None] = {EDIT: edit}
        if with_controls:
            noise = {k: outcomes.random_like(v, random, is_used[k]) for k, v in edit.values.items()}
            edits |= {
                outcomes.NO_EDIT: None,
                outcomes.RANDOM_DIRECTION: replace(edit, values=noise),
            }
        for variant, variant_edit in edits.items():
            predicted = trials.predictions(editor.model, batch, variant_edit)
            for metric, by_variant in scores.items():
                values = (truths.errors if metric == ERRORS else truths.successes)(predicted)
                by_variant[variant] += [
                    (trial.unit, trial.delay, round(float(value), 6))
                    for trial, value in zip(batch, values, strict=True)
                ]
            if variant == EDIT and with_controls:
                items += _items(editor, batch, truths, predicted, shown)
    first, last, layers = editor.layers[0] + 1, editor.layers[-1] + 1, len(editor.layers)
    listed = ", ".join(str(layer + 1) for layer in editor.layers)
    listed = f"{first} to {last}" if 1 < layers == last - first + 1 else listed
    return Outcome(
        _NO_TRIALS,
        editor.site,
        f"scale {editor.scale:g} in layer{'s' * (layers > 1)} {listed} of {editor.depth}",
        [{"delay": delay} for delay in DELAYS],
        list(trials.headline_delays(world)),
        {metric: dict(by_variant) for metric, by_variant in scores.items()},
    ), items


def coverage(editor: StateEditor, count: int) -> float:
    """Returns the share of the test sequences' prefixes whose state the editor knows."""
    world, shortest = editor.world, max(editor.world.given_tokens, 1)
    paths = (world.path(sequence)[shortest:-1] for sequence in world.sequences("id", count))
    is_known = [editor.knows(state) for path in paths for state in path]
    return sum(is_known) / max(len(is_known), 1)


def _items(
    editor: StateEditor,
    batch: Sequence[EditTrial],
    truths: Truths,
    predicted: Array,
    shown: set[tuple[int, bool]],
) -> Iterator[Item]:
    """Yields the first trials, and later ones whose delay and outcome are not yet in `shown`."""
    world, errors = editor.world, truths.errors(predicted)
    follows = errors == 0 if world.is_board else truths.successes(predicted)
    for row, trial in enumerate(batch):
        outcome, is_late = (trial.delay, bool(follows[row])), trial.unit >= _UNITS_WITH_ITEMS
        if is_late and outcome in shown:
            continue
        shown.add(outcome)
        change = f"{world.state_name(trial.source)} to {world.state_name(trial.target)}"
        output = describe_distribution(world, predicted[row])
        edited, unedited = (
            describe_distribution(world, truth[row]) for truth in (truths.edited, truths.unedited)
        )
        if world.is_board:
            (part, old), (_, new) = editor.change(trial.source, trial.target)
            change = f"“{old}” to “{new}” in part {part} of the board"
            legal = [np.flatnonzero(truth[row]) for truth in (truths.edited, truths.unedited)]
            top = np.sort(np.argsort(-predicted[row], kind="stable")[: len(legal[0])])
            edited, unedited, output = (world.spell(tuple(tokens)) for tokens in (*legal, top))
            output = f"Its top moves are {output}, with {errors[row]:g} errors."
        counts = trial.delay in trials.headline_delays(world)
        sort = outcomes.HEADLINE_ITEM if counts else outcomes.OTHER_ITEM
        then = f"\nThen: {world.spell(trial.suffix)}" if trial.suffix else ""
        given = {"words": [list(trial.prefix)], "suffix": list(trial.suffix), "edit": change}
        yield Item(
            id=f"{sort}-delay-{trial.delay}-{trial.unit + 1}{EXAMPLE * is_late}",
            split="id",
            prompt=f"{world.spell(trial.prefix)}\nEdit: {change}{then}",
            gold=f"After the edit: {edited}\nWithout it: {unedited}",
            output=output,
            verdict=CORRECT if follows[row] else "not_followed",
            score=float(follows[row]),
            labels={"delay": trial.delay},
            data={"given": given},
        )
