"""Patches a text model's activations from one prompt into another that differs in one number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random

import numpy as np

from evaluation.activations import ActivationEdit, ScoresEditedReplies, Site
from evaluation.diagnostics.interventions import outcomes
from evaluation.diagnostics.interventions.editor import editable_site
from evaluation.diagnostics.interventions.outcomes import EDIT, SUCCESS, Outcome
from evaluation.diagnostics.interventions.tuning import check_layers
from evaluation.kinds import require
from evaluation.protocols import Array, BeyondLimits
from evaluation.results import Item
from simulators.prefix_sets import PrefixSet
from simulators.probe_targets import HasContrasts
from simulators.worlds import CORRECT, Question, QuestionWorld

NUMBER, LAST = "the changed number", "the last token"

_DRAWS = 200
_MAX_LAYERS = 8
_TOLERANCE = 0.1
"""Each gold of a pair must be wrong for the other question, even at this generous tolerance."""
_NUMERALS = frozenset("-.0123456789")
_ROUNDING = 1e-4
_NO_PAIRS = "no change of one number changes the answer"


@dataclass(frozen=True)
class Pair:
    """The model reads `question`, and is given activations from `donor`."""

    unit: int
    question: Question
    donor: Question
    golds: tuple[str, str]
    """The written answers to the question and to the donor."""
    number: range
    """The lengths of the prefixes that end inside the changed number, in both prompts."""

    def lengths(self, position: str) -> Sequence[int]:
        return self.number if position == NUMBER else [len(self.question.prompt)]


def pairs(world: QuestionWorld, split: str, count: int) -> list[Pair]:
    """Gives each of the split's first questions a donor, if a few draws find one."""
    drawn = (next(_candidates(world, split, index), None) for index in range(count))
    return [pair for pair in drawn if pair]


def _candidates(world: QuestionWorld, split: str, index: int) -> Iterator[Pair]:
    question, random = world.question_at(split, index), Random(f"{split}/{index}")
    gold = world.write(world.solve(question))
    for _ in range(_DRAWS):
        donor = require(world, HasContrasts).with_one_change(question, random)
        if donor and (number := _changed_number(question.prompt, donor.prompt)):
            other = world.write(world.solve(donor))
            crossed = (question, other), (donor, gold)
            if all(world.grade(*wrong, _TOLERANCE).verdict != CORRECT for wrong in crossed):
                yield Pair(index, question, donor, (gold, other), number)


def _changed_number(first: str, second: str) -> range | None:
    """Locates the one number in which two prompts differ, if it has the same length in both."""
    if len(first) != len(second) or first == second:
        return None
    differing = [place for place in range(len(first)) if first[place] != second[place]]
    start, stop = differing[0], differing[-1] + 1
    while start and first[start - 1] in _NUMERALS:
        start -= 1
    while first[stop : stop + 1] in _NUMERALS:
        stop += 1
    is_number = {*first[start:stop], *second[start:stop]} <= _NUMERALS and stop < len(first)
    return range(start + 1, stop + 1) if is_number else None


@dataclass(frozen=True)
class _Patcher:
    model: ScoresEditedReplies
    site: Site
    pairs: Sequence[Pair]

    def read(self, prompts: Sequence[str], position: str) -> Array:
        lengths = [pair.lengths(position) for pair in self.pairs]
        return self.model.activations(PrefixSet(prompts, lengths), self.site)

    @cached_property
    def donated(self) -> dict[str, Array]:
        """The donors' activations at each position, as `[layer, character, feature]`."""
        prompts = [pair.donor.prompt for pair in self.pairs]
        return {position: self.read(prompts, position) for position in (NUMBER, LAST)}

    def edit(self, position: str, layer: int) -> ActivationEdit:
        places = [(row, n) for row, pair in enumerate(self.pairs) for n in pair.lengths(position)]
        rows, lengths = zip(*places, strict=True)
        values = {layer: self.donated[position][layer]}
        return ActivationEdit(lengths, values, self.site, replaces=True, sequences=rows)

    def random_edit(self, position: str, layer: int, seed: int) -> ActivationEdit:
        """Moves the same activations equally far, in random directions."""
        edit = self.edit(position, layer)
        before = self.read([pair.question.prompt for pair in self.pairs], position)[layer]
        noise = outcomes.random_like(edit.values[layer] - before, np.random.default_rng(seed))
        return replace(edit, values={layer: before + noise})

    def preferences(self, edit: ActivationEdit | None) -> Array:
        """Returns the log of how much likelier each donor's gold is than its question's."""
        rows = [row for row in range(len(self.pairs)) for _ in range(2)]
        totals = self.model.reply_log_probabilities(
            [self.pairs[row].question.prompt for row in rows],
            [gold for pair in self.pairs for gold in pair.golds],
            edit.of_sequences(rows) if edit else None,
        )
        if not np.isfinite(totals).all():
            raise BeyondLimits("the model's predictions are not finite")
        return np.asarray(totals[1::2] - totals[::2])


def run(
    model: ScoresEditedReplies,
    dev: Sequence[Pair],
    tests: Sequence[Pair],
    layers: Sequence[int],
    seed: int,
    *,
    with_controls: bool,
) -> tuple[Outcome, list[Item]]:
    """Patches one layer and position at a time. The headline is the one that did best on `dev`.

    `layers` are counted from 0, and by default are spread evenly. Without the controls, only the
    headline is measured.
    """
    if not (dev and tests):
        return Outcome(_NO_PAIRS), []
    site = editable_site(model, dev[0].question.prompt, ("state", "residual"))
    on_dev, patcher = _Patcher(model, site, dev), _Patcher(model, site, tests)
    check_layers(layers, depth := len(on_dev.donated[LAST]))
    layers = (
        layers or np.unique(np.linspace(0, depth - 1, _MAX_LAYERS).round().astype(int)).tolist()
    )
    cells = [(position, layer) for position in (NUMBER, LAST) for layer in layers]
    dev_scores = [(on_dev.preferences(on_dev.edit(*cell)) > _ROUNDING).sum() for cell in cells]
    best = int(np.argmax(dev_scores))
    preferences = {
        (EDIT, index): patcher.preferences(patcher.edit(*cell))
        for index, cell in enumerate(cells)
        if with_controls or index == best
    }
    if with_controls:
        preferences[outcomes.NO_EDIT, best] = patcher.preferences(None)
        random_edit = patcher.random_edit(*cells[best], seed)
        preferences[outcomes.RANDOM_DIRECTION, best] = patcher.preferences(random_edit)
    scores: dict[str, list[tuple[int, int, float]]] = {variant: [] for variant, _ in preferences}
    for (variant, index), values in preferences.items():
        rows = zip(tests, values, strict=True)
        scores[variant] += [(pair.unit, index, float(value > _ROUNDING)) for pair, value in rows]
    setting = f"{cells[best][0]} in layer {cells[best][1] + 1} of {depth}"
    conditions: list[dict[str, str | int]] = [
        {"position": position, "layer": layer + 1} for position, layer in cells
    ]
    items = map(_item, tests, preferences[EDIT, best]) if with_controls else ()
    return Outcome(_NO_PAIRS, site, setting, conditions, [best], {SUCCESS: scores}), list(items)


def _item(pair: Pair, preference: float) -> Item:
    span = slice(pair.number.start - 1, pair.number.stop - 1)
    change = f"{pair.question.prompt[span]} to {pair.donor.prompt[span]}"
    follows = preference > _ROUNDING
    return Item(
        id=f"{outcomes.HEADLINE_ITEM}-pairs-{pair.unit + 1}",
        split="id",
        prompt=f"{pair.question.prompt}\n\nEdit: {change}",
        gold=None,
        output=f"The log probability of {pair.golds[1]}, which follows from the edit, minus that "
        f"of {pair.golds[0]} is {preference:.3g}.",
        verdict=CORRECT if follows else "not_followed",
        score=float(follows),
        data={"prompts": [pair.question.id, pair.donor.id]},
    )
