"""Fits a run's tests to a model that cannot read every prefix, such as a user's own network.

Diagnostics and their controls are given a world that asks only for what the model can read, so
they are all scored on the same prefixes.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol, runtime_checkable

from evaluation.kinds import SEEN_IN_TRAINING, Diagnostic
from evaluation.results import Metric, Report
from simulators.kinds import Ability, UserError, bare_name
from simulators.token_worlds import BUCKETS, TokenSequence, TokenWorld
from simulators.worlds import World

SKIPPED = "skipped: "
"""Begins the note of a metric that the model's limits left unmeasured."""
FIRST_TOKEN_NOTE = "the first token is not scored, as the model has no start token"
_SURVEYED = 1000


@runtime_checkable
class HasLimits(Protocol):
    @property
    def shortest_prefix(self) -> int:
        """The fewest tokens it can predict after: 0 if the model has a start token, or else 1."""

    @property
    def context(self) -> int | None:
        """The most positions that the model reads, including any start token."""

    def why_unable(self, ability: Ability) -> str | None:
        """Returns why the loaded model lacks an ability that its kind offers, or None."""


@dataclass(frozen=True)
class Limits:
    """What a model's limits leave of a world, and of the diagnostics that test it there."""

    model: HasLimits | None
    whole_world: World
    world: World
    """The world in which to test the model."""
    skipped_splits: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: object, world: World) -> "Limits":
        """Returns the limits. Raises UserError if even the sequences of `id` are too long."""
        if not isinstance(model, HasLimits):
            return cls(None, world, world)
        if not isinstance(world, TokenWorld):
            return cls(model, world, world)
        splits = world.test_splits()
        # The last token of a sequence is predicted but never read.
        needed = {s: world.lengths(s).stop - model.shortest_prefix for s in splits if s in BUCKETS}
        skipped = tuple(s for s in needed if model.context and needed[s] > model.context)
        sample = world.longest_sample()
        if model.context and "id" in skipped:
            # A game may always end well before its training length.
            longest = max(map(len, world.sequences("id", _SURVEYED))) - model.shortest_prefix
            if longest > model.context:
                raise UserError(
                    f"context: the sequences of {world.title} need {longest:,} positions, but "
                    f"the model reads {model.context:,}. Choose a shorter world."
                )
            sample = model.context + model.shortest_prefix
            skipped = tuple(split for split in skipped if split != "id")
        given = max(world.given_tokens, model.shortest_prefix)
        if (given, sample) == (world.given_tokens, world.longest_sample()) and not skipped:
            return cls(model, world, world)
        kept = tuple(split for split in splits if split not in skipped)
        narrowed = _narrowed(type(world), given, kept, sample)
        return cls(model, world, _recast(world, narrowed), skipped)

    def why_skipped(self, diagnostic: Diagnostic) -> str | None:
        """Returns why no part of the diagnostic can run, or None if some part can."""
        if self.model is None:
            return None
        if set(diagnostic.tested_splits(self.whole_world)) <= set(self.skipped_splits):
            return self._too_long()
        return next(filter(None, map(self.model.why_unable, sorted(diagnostic.needs))), None)

    def fitted(self, diagnostic: Diagnostic) -> Diagnostic:
        """Returns the diagnostic without the skipped splits that its settings name."""
        tested = diagnostic.tested_splits(self.world)
        kept = tuple(split for split in tested if split not in self.skipped_splits)
        return diagnostic if kept == tested else diagnostic.model_copy(update={"splits": kept})

    def annotated(self, diagnostic: Diagnostic, report: Report) -> Report:
        """Returns the report with notes on the tokens and splits that were left out."""
        if self.world is self.whole_world:
            return report
        metrics = list(report.metrics)
        if diagnostic.scores_first_token and self._skips_first_token():
            metrics = [
                replace(m, note=FIRST_TOKEN_NOTE) if m.split == "id" and not m.note else m
                for m in metrics
            ]
        names = dict.fromkeys(metric.name for metric in report.metrics if not metric.labels)
        metrics += [
            Metric(name, split, None, None, None, 0, note=SKIPPED + self._too_long())
            for split in diagnostic.tested_splits(self.whole_world)
            if split in self.skipped_splits
            for name in names
            if name != SEEN_IN_TRAINING
        ]
        return replace(report, metrics=metrics)

    def unmeasured(self, diagnostic: Diagnostic, reason: str) -> Report:
        """Returns a report whose headline metrics are undefined, with the reason as their note."""
        names = diagnostic.metric_names(self.whole_world)[: diagnostic.leading]
        return Report(
            [
                Metric(name, split, None, None, None, 0, note=SKIPPED + reason)
                for split in diagnostic.tested_splits(self.whole_world)
                for name in names or [bare_name(diagnostic.kind)]
            ]
        )

    def _skips_first_token(self) -> bool:
        whole, tested = self.whole_world, self.world
        return getattr(whole, "given_tokens", 0) != getattr(tested, "given_tokens", 0)

    def _too_long(self) -> str:
        context = self.model and self.model.context
        return f"this split is longer than the model's context of {context:,}"


@lru_cache(maxsize=64)
def _narrowed(whole: Any, given: int, splits: tuple[str, ...], sample: int) -> Any:
    """Returns a subclass of a world, whose items are those of the world that a model can read.

    Being of another class, its instances share no cached result with the whole world.
    """

    class Narrowed(whole):  # type: ignore[misc]
        given_tokens = given

        def test_splits(self) -> tuple[str, ...]:
            return splits

        def longest_sample(self) -> int:
            return sample

        def long_sequences(self, count: int) -> list[TokenSequence]:
            length = self.lengths(splits[-1]).stop
            return [walk[:length] for walk in _recast(self, whole).long_sequences(count)]

        def prefix_pairs(self, count: int, *, same_state: bool) -> list[Any]:
            pairs = _recast(self, whole).prefix_pairs(count, same_state=same_state)
            return [pair for pair in pairs if min(map(len, pair)) >= min(given, 1)]

    Narrowed.__name__ = whole.__name__
    return Narrowed


def _recast(world: Any, kind: type) -> Any:
    """Returns a copy of the world as an instance of another class."""
    recast = copy(world)  # with any files that it has read
    object.__setattr__(recast, "__class__", kind)
    return recast
