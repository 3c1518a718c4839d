"""Leads from a run's figures to the right and the wrong items behind them."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evaluation.kinds import Diagnostic
from evaluation.registry import metric_info
from evaluation.results import TASK, Metric
from store.items import Selection, judgement
from store.runs.recording import labels_key


@dataclass(frozen=True)
class Link:
    """Some of a run's stored items: how many there are, and the selection that lists them."""

    count: int
    selection: Selection
    is_partial: bool = False
    """Whether other items that are wrong in this split are stored under another split."""


@dataclass(frozen=True)
class ItemCounts:
    """The rows of `store.items.counts`, which answer for any selection without another query."""

    rows: Sequence[Any]
    diagnostics: dict[str, Diagnostic]

    def by(self, column: str, selection: Selection) -> Counter[str]:
        """Counts the selected items by `diagnostic`, `labels_key`, `split` or `verdict`."""
        counts: Counter[str] = Counter()
        for row in self.rows:
            if selection.matches(row):
                counts[getattr(row, column)] += row.items
        return counts

    def by_judgement(self, selection: Selection) -> dict[str, Link]:
        """Returns the links to the selected items that are right, wrong and neither, if any."""
        links, diagnostic = {}, self.diagnostics.get(selection.diagnostic)
        spans_splits = bool(diagnostic and diagnostic.items_span_splits)
        for verdict in ("correct", "wrong"):
            chosen = selection.but(verdict=verdict)
            if verdict == "correct" and spans_splits:
                chosen = chosen.but(split="")
            is_partial = spans_splits and bool(chosen.split)
            links[verdict] = Link(self.by("verdict", chosen).total(), chosen, is_partial)
        if any(link.count for link in links.values()):
            return links
        unjudged = self.by("verdict", selection).total()
        return {"": Link(unjudged, selection)} if unjudged else {}

    def behind(self, kind: str, metric: Metric) -> Selection | None:
        """Returns the stored items that a metric counts or that illustrate it, if there are any."""
        info, diagnostic = metric_info(metric.name, kind), self.diagnostics.get(kind)
        is_shared = "/" in kind  # a plugin's unit has a value of every metric
        if not (diagnostic and metric.n and (info.better or info.verdict or is_shared)):
            return None
        labels = {name: value for name, value in metric.labels.items() if name != TASK}
        prefix = "" if labels.keys() - {"control"} else diagnostic.item_id_prefix(metric.name)
        task = str(metric.labels.get(TASK, ""))
        selection = Selection(kind, metric.split, "", labels_key(labels), task, prefix)
        return selection.but(verdict=info.verdict) if self.by_judgement(selection) else None

    def variants(self, selection: Selection) -> dict[str, str]:
        """Returns a title for each set of labels that the diagnostic's items have."""
        keys = (row.labels_key for row in self.rows if selection.diagnostic in ("", row.diagnostic))
        return {"": "this run"} | {
            key: ", ".join(f"{name}: {value}" for name, value in json.loads(key).items())
            for key in keys
            if key
        }

    def verdicts(self, selection: Selection) -> dict[str, int]:
        """Counts the right and the wrong items, and then each verdict that says more than that."""
        counts = self.by("verdict", selection.but(verdict=""))
        judged: Counter[str] = Counter({"correct": 0, "wrong": 0})
        for verdict, count in counts.items():
            judged[judgement(verdict)] += count
        specific = {name: count for name, count in counts.most_common() if name not in judged}
        is_one_mistake = sum(judgement(name) == "wrong" for name in counts) == 1
        if is_one_mistake and selection.verdict not in specific:
            specific = {name: n for name, n in specific.items() if judgement(name) != "wrong"}
        return {name: judged[name] for name in ("correct", "wrong") if judged[name]} | specific
