"""Linear softmax probes for an automaton world's state, from each layer's hidden states."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from random import Random

import numpy as np

from evaluation import statistics
from evaluation.activations import HasActivations
from evaluation.asking import sequence_model
from evaluation.diagnostics.probes.probing import Probing
from evaluation.diagnostics.sequences.base import pictured
from evaluation.kinds import ALL_SEEN, Subject, require
from evaluation.protocols import Array
from evaluation.regression import softmax
from evaluation.results import Figure, Item, Labels, Metric, Report, Series, UnitResult
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import CORRECT, Json

_MODEL, _RANDOM, _LAST_TOKEN = "this model", "random weights", "last token alone"
# Neighbouring prefixes say much the same, and each takes memory in every layer.
_PREFIXES_PER_SEQUENCE = 12
_ITEMS_PER_SPLIT = 25

Classes = dict[str, dict[Hashable, int]]
"""By coding, a number for each label."""


@dataclass(frozen=True)
class _Prefixes:
    words: list[TokenSequence]
    lengths: list[list[int]]
    labels: dict[str, Array]
    """By coding, and then indexed by prefix and part."""

    def hits(self, coding: str, readings: Array) -> dict[str, Json]:
        """Totals for each word. `readings` is indexed by layer, prefix and part."""
        sizes, right = np.array(list(map(len, self.lengths))), readings == self.labels[coding]
        by_word = np.add.reduceat(right.sum(axis=2), sizes.cumsum() - sizes, axis=1)
        return {"hits": by_word.tolist(), "labels": (sizes * right.shape[2]).tolist()}


class StateProbe(Probing[TokenWorld]):
    def units(self, subject: Subject) -> list[str]:
        return [_MODEL, _LAST_TOKEN, *[_RANDOM] * self.random_weights]

    def _prefixes(self, split: str, count: int, classes: Classes) -> _Prefixes:
        """Whole sequences belong to one split, so no route or string leaks into a test."""
        world, random, is_long = self.world, Random(split), split.startswith("ood")
        words, lengths, labels = [], [], defaultdict(list)
        for word in world.long_sequences(count) if is_long else world.sequences(split, count):
            own = world.probe_lengths(word, split if is_long else "id")
            if chosen := sorted(random.sample(own, min(len(own), _PREFIXES_PER_SEQUENCE))):
                words.append(word[: chosen[-1]])
                lengths.append(chosen)
                for state in map(world.path(word).__getitem__, chosen):
                    for coding, parts in world.probe_labels(state).items():
                        known = classes[coding]
                        labels[coding].append([known.setdefault(p, len(known)) for p in parts])
        return _Prefixes(words, lengths, {coding: np.array(own) for coding, own in labels.items()})

    def measure(self, subject: Subject, units: Sequence[str], seed: int) -> Iterator[UnitResult]:
        classes: Classes = defaultdict(dict)
        train = self._prefixes("train", self.samples, classes)
        if max(map(len, classes.values()), default=0) < 2:
            yield UnitResult({unit: {} for unit in units}, [])
            return
        parts = {"dev": self._prefixes("dev", self.dev_items, classes)}
        parts |= {split: self._prefixes(split, self.n, classes) for split in self.splits}
        for unit in units:
            read = self._reader(subject, unit, seed)
            layers = read(train)
            probes = {
                coding: [softmax.fit(layer, labels, subject.heartbeat) for layer in layers]
                for coding, labels in train.labels.items()
            }
            outcome: dict[str, Json] = {coding: {} for coding in probes}
            items: list[Item] = []
            for split, part in parts.items():
                if not part.words:
                    continue
                layers, chosen = read(part), {}
                for coding, own in probes.items():
                    readings = np.array([p(layer) for p, layer in zip(own, layers, strict=True)])
                    outcome[coding][split] = part.hits(coding, readings)
                    chosen[coding] = readings[_best_layer(outcome[coding])]
                if unit == _MODEL and split in self.splits:
                    items += islice(self._items(split, part, chosen, classes), _ITEMS_PER_SPLIT)
            # As a list, because a database may reorder the keys of an object.
            yield UnitResult({unit: list(outcome.items())}, items)

    def _reader(self, subject: Subject, unit: str, seed: int) -> Callable[[_Prefixes], Array]:
        def last_tokens(part: _Prefixes) -> Array:
            rows = zip(part.words, part.lengths, strict=True)
            tokens = np.array([word[at - 1] if at else -1 for word, own in rows for at in own])
            return np.array([tokens[:, None] == range(len(self.world.vocabulary()))], np.float32)

        if unit == _LAST_TOKEN:
            return last_tokens
        model = require(sequence_model(subject.model, self.world), HasActivations)
        model = (
            require(model.with_random_weights(seed), HasActivations) if unit == _RANDOM else model
        )
        return lambda part: model.activations(PrefixSet(part.words, part.lengths))

    def _items(
        self, split: str, part: _Prefixes, readings: Mapping[str, Array], classes: Classes
    ) -> Iterator[Item]:
        """The middle one of each word's prefixes."""
        world, headline = self.world, next(iter(readings))
        names = {coding: list(map(str, own)) for coding, own in classes.items()}
        starts = accumulate(map(len, part.lengths), initial=0)
        for number, (word, own, start) in enumerate(
            zip(part.words, part.lengths, starts, strict=False), 1
        ):
            row, prefix = start + len(own) // 2, word[: own[len(own) // 2]]
            read = {c: [names[c][label] for label in found[row]] for c, found in readings.items()}
            right = readings[headline][row] == part.labels[headline][row]
            said = f"Reads {headline} {read[headline][0]}."
            yield Item(
                id=f"{split}-prefix-{number}",
                split=split,
                prompt=world.spell(prefix),
                gold=f"It reaches {world.state_name(world.path(prefix)[-1])}.",
                output=f"Reads {right.sum()} of {len(right)} rightly." if right[1:].size else said,
                verdict=CORRECT if right.all() else "misread",
                score=float(right.mean()),
                data=pictured(prefix) | {"prediction": {"labels": read}},
            )

    def sampled_sequences(self) -> list[TokenSequence]:
        """The sequences of `id` that have a prefix to probe, in the order of their totals."""
        words = self.world.sequences("id", self.n) if "id" in self.splits else []
        return [word for word in words if self.world.probe_lengths(word, "id")]

    def summarise_subset(self, units: Mapping[str, Json], keep: Array) -> list[Metric]:
        metrics = []
        for unit in (unit for unit in (_MODEL, _RANDOM, _LAST_TOKEN) if units.get(unit)):
            _, totals = units[unit][0]
            hits, labels = totals["id"]["hits"][_best_layer(totals)], totals["id"]["labels"]
            rows = np.c_[hits, labels][keep]
            metric = statistics.of_totals(
                "state_accuracy", "id", rows, if_undefined=ALL_SEEN, share=True
            )
            metrics.append(replace(metric, labels={} if unit == _MODEL else {"control": unit}))
        return metrics

    def summarise(self, units: Mapping[str, Json]) -> Report:
        metrics: list[Metric] = []
        series: list[Series] = []
        for unit in (unit for unit in (_MODEL, _RANDOM, _LAST_TOKEN) if unit in units):
            codings = units[unit] or [("", {})]
            control: Labels = {} if unit == _MODEL else {"control": unit}
            for place, (coding, found) in enumerate(codings):
                scores = [_accuracy(found, split, _best_layer(found)) for split in self.splits]
                labels = [control] * (not place) + [control | {"coding": coding}] * (
                    len(codings) > 1
                )
                metrics += [replace(score, labels=own) for own in labels for score in scores]
                if self.splits[0] not in found:
                    continue
                depth = len(found["dev"]["hits"])
                curve = [_accuracy(found, self.splits[0], layer) for layer in range(depth)]
                if unit == _MODEL and depth > 1 and not place:
                    metrics.append(replace(curve[-1], labels={"layer": "last"}))
                name = f"{unit}, {coding}" if len(codings) > 1 else unit
                series.append(_series(name, curve, series[0] if unit == _LAST_TOKEN else None))
        if not series:
            return Report(metrics)
        depth = len(series[0]["x"])
        figure: Figure = {
            "title": "The state, read from each layer",
            "caption": f"{self.world.split_title(self.splits[0])}. The metrics use the layer "
            "that did best on dev.",
            "x_title": "layer",
            "x_ticks": [(layer, str(layer)) for layer in range(1, depth + 1, depth // 10 + 1)],
            "y_percent": True,
            "series": series,
        }
        return Report(metrics, {"layers": figure})


def _best_layer(found: Json) -> int:
    return int(np.sum(found["dev"]["hits"], axis=1).argmax()) if found else 0


def _series(name: str, curve: Sequence[Metric], level_beside: Series | None) -> Series:
    if level_beside:
        ends = [0.5, len(level_beside["x"]) + 0.5]
        return {"name": name, "x": [*ends], "y": [curve[0].value] * 2, "style": "reference"}
    return statistics.series(name, range(1, len(curve) + 1), curve)


def _accuracy(found: Json, split: str, layer: int) -> Metric:
    rows = np.empty((0, 2))
    if split in found:
        rows = np.c_[found[split]["hits"][layer], found[split]["labels"]]
    note = "no string is this long" if found else "training shows only one state"
    return statistics.of_totals("state_accuracy", split, rows, if_undefined=note, share=True)
