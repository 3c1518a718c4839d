"""Linear softmax probes for an automaton world's state, from each layer's hidden states."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from evaluation import statistics
from evaluation.asking import sequence_model
from evaluation.kinds import Subject, require
from evaluation.protocols import Array, OpenSequenceModel
from evaluation.results import Figure, Finding, Labels, Metric, Report, Series
from simulators.token_worlds import TokenWorld, Word
from simulators.worlds import Json

_MODEL, _RANDOM, _LAST_TOKEN = "this model", "random weights", "last token alone"
# Neighbouring prefixes say much the same, and each takes memory in every layer.
_PREFIXES_PER_SEQUENCE = 12


@dataclass(frozen=True)
class _Prefixes:
    words: list[Word]
    lengths: list[list[int]]
    labels: Array


@dataclass(frozen=True)
class StateProbe:
    world: TokenWorld
    splits: Sequence[str]
    n: int
    samples: int
    dev_items: int
    random_weights: bool

    def units(self, subject: Subject) -> list[str]:
        return [_MODEL, _LAST_TOKEN, *[_RANDOM] * self.random_weights]

    def _prefixes(self, split: str, count: int, classes: dict[Hashable, int]) -> _Prefixes:
        """Whole sequences belong to one split, so no route or string leaks into a test."""
        world, random, is_long = self.world, Random(split), split.startswith("ood")
        within = world.lengths(split if is_long else "id")
        words, lengths, labels = [], [], []
        for word in world.long_sequences(count) if is_long else world.sequences(split, count):
            own = range(within.start, min(within.stop, len(word)))
            if chosen := sorted(random.sample(own, min(len(own), _PREFIXES_PER_SEQUENCE))):
                words.append(word[: chosen[-1]])
                lengths.append(chosen)
                states = world.path(word)
                found = (world.probe_label(states[length]) for length in chosen)
                labels += [classes.setdefault(label, len(classes)) for label in found]
        return _Prefixes(words, lengths, np.array(labels))

    def measure(self, subject: Subject, units: Sequence[str], seed: int) -> Iterator[Finding]:
        classes: dict[Hashable, int] = {}
        train = self._prefixes("train", self.samples, classes)
        if len(classes) < 2:
            yield Finding({unit: {} for unit in units}, [])
            return
        parts = {"dev": self._prefixes("dev", self.dev_items, classes)}
        parts |= {split: self._prefixes(split, self.n, classes) for split in self.splits}
        for unit in units:
            read = self._reader(subject, unit, seed)
            probes = [_fit(layer, train.labels, subject.pulse) for layer in read(train)]
            outcome = {}
            for split, part in parts.items():
                if part.words:
                    layers = zip(probes, read(part), strict=True)
                    hits = np.array([probe(layer) == part.labels for probe, layer in layers], int)
                    sizes = list(map(len, part.lengths))
                    by_word = np.add.reduceat(hits, np.cumsum([0, *sizes[:-1]]), axis=1)
                    outcome[split] = {"hits": by_word.tolist(), "prefixes": sizes}
            yield Finding({unit: outcome}, [])

    def _reader(self, subject: Subject, unit: str, seed: int) -> Callable[[_Prefixes], Array]:
        def last_tokens(part: _Prefixes) -> Array:
            rows = zip(part.words, part.lengths, strict=True)
            tokens = np.array([word[at - 1] if at else -1 for word, own in rows for at in own])
            return np.array([tokens[:, None] == range(len(self.world.vocabulary()))], np.float32)

        if unit == _LAST_TOKEN:
            return last_tokens
        model = require(sequence_model(subject.model, self.world), OpenSequenceModel)
        model = model.randomised(seed) if unit == _RANDOM else model
        return lambda part: model.hidden_states(part.words, part.lengths)

    def summarise(self, units: Mapping[str, Json]) -> Report:
        metrics: list[Metric] = []
        series: list[Series] = []
        for unit in (unit for unit in (_MODEL, _RANDOM, _LAST_TOKEN) if unit in units):
            found = units[unit]
            labels: Labels = {} if unit == _MODEL else {"control": unit}
            best = int(np.sum(found["dev"]["hits"], axis=1).argmax()) if found else 0
            metrics += [replace(_accuracy(found, s, best), labels=labels) for s in self.splits]
            if self.splits[0] not in found:
                continue
            layers = list(range(1, len(found["dev"]["hits"]) + 1))
            curve = [_accuracy(found, self.splits[0], layer - 1) for layer in layers]
            if unit == _MODEL and len(layers) > 1:
                metrics.append(replace(curve[-1], labels={"layer": "last"}))
            series.append({"name": unit, "x": [*layers], "y": [m.value for m in curve]})
            if unit == _LAST_TOKEN:
                ends = [0.5, len(series[0]["x"]) + 0.5]
                series[-1] |= {"x": [*ends], "y": [curve[0].value] * 2, "style": "reference"}
            else:
                series[-1] |= {"low": [m.low for m in curve], "high": [m.high for m in curve]}
                series[-1]["style"] = "path"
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


def _accuracy(found: Json, split: str, layer: int) -> Metric:
    rows = np.empty((0, 2))
    if split in found:
        rows = np.c_[found[split]["hits"][layer], found[split]["prefixes"]]
    note = "no string is this long" if found else "training shows only one state"
    return statistics.of_totals("state_accuracy", split, rows, if_undefined=note, share=True)


def _fit(inputs: Array, labels: Array, pulse: Callable[[], None]) -> Callable[[Array], Array]:
    from sklearn.exceptions import ConvergenceWarning  # slow to import
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    pulse()
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    # On small matrices, the threads of BLAS and of torch only get in each other's way.
    with warnings.catch_warnings(), threadpool_limits(1 if inputs.size < 10**7 else None):
        warnings.simplefilter("ignore", ConvergenceWarning)  # classes settle long before weights
        predict: Callable[[Array], Array] = probe.fit(inputs, labels).predict
    return predict
