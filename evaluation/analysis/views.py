"""Two arrangements of the results table: one metric in one world, and a whole study."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evaluation.analysis.configurations import Configuration, RunRecord, in_words
from evaluation.analysis.results_table import Baselines, MetricKey, Result, ResultsTable
from evaluation.kinds import BEFORE_SIZE
from evaluation.registry import KINDS, metric_info
from simulators.worlds import World


class Column(NamedTuple):
    title: str
    metric: MetricKey
    split: str


def architecture(model_label: str) -> tuple[str, str]:
    """Returns the label without the name of its size, and that name if it has one."""
    family, _, size = model_label.partition(BEFORE_SIZE)
    return family, size


def shown_with(metric: MetricKey, world: World | None) -> list[MetricKey]:
    """Returns the metric and, if it counts hits, the world's measure of the size of the misses."""
    beside = (
        world.measures[:1]
        if world and metric_info(metric.name, metric.diagnostic).by_tolerance
        else ()
    )
    return [metric, *(MetricKey(metric.diagnostic, name) for name in beside)]


@dataclass
class WorldView:
    """One metric in one world, with a row for each model and a column for each method."""

    table: ResultsTable
    offered: Mapping[str, MetricKey]
    chosen: str
    """Which of the offered metrics it shows."""
    tolerance: float | None

    @property
    def metric(self) -> MetricKey:
        return self.offered[self.chosen]

    @property
    def world(self) -> World | None:
        return self.table.configurations[0].world

    @cached_property
    def splits(self) -> list[str]:
        """Those with a result, or else those that the runs will test, in the world's order."""
        parts = self.table.results.values()
        tested = [place[2] for part in parts for place in part.by_place if place[:2] == self.metric]
        for each in self.table.configurations:
            diagnostic = each.diagnostic(self.metric.diagnostic)
            if diagnostic and each.world and not (tested and each.is_finished):
                tested += diagnostic.tested_splits(each.world)
        known = self.world.test_splits() if self.world else ()
        return [s for s in dict.fromkeys((*known, *tested)) if s in tested] or ["id"]

    @cached_property
    def lines(self) -> list[Column]:
        """What each cell shows, the headline first."""
        title = self.table.configurations[0].split_title
        first, *others = (Column(title(split), self.metric, split) for split in self.splits)
        beside = shown_with(self.metric, self.world)[1:]
        return [
            first,
            *(Column(metric_info(m.name, m.diagnostic).title, m, first.split) for m in beside),
            *others,
        ]

    def headline(self, configuration: Configuration) -> Result | None:
        return self.table.results[configuration].get(self.metric, self.splits[0])

    @cached_property
    def _method_settings(self) -> dict[str, dict[str, None]]:
        """By method, its settings that differ for some model. Each value gets its own column."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for configuration, settings in self.table.settings.items():
            varied = (name for name in settings if name.startswith("method."))
            names[configuration.run.method_label] |= dict.fromkeys(varied)
        return names

    def column_of(self, configuration: Configuration) -> str:
        label = configuration.run.method_label
        names = self._method_settings[label]
        words = in_words({name: configuration.settings.get(name) for name in names})
        return f"{label} ({words})" if words else label

    def variant(self, configuration: Configuration) -> str:
        """Returns the settings that tell it from the others in its cell."""
        settings = self.table.settings[configuration].items()
        return in_words({name: v for name, v in settings if not name.startswith("method.")})

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Configuration]]:
        """By row and column, every configuration, the newest first."""
        cells = defaultdict(list)
        for each in sorted(self.table.configurations, key=lambda each: -each.run.number):
            cells[each.run.model_label, self.column_of(each)].append(each)
        return dict(cells)

    @cached_property
    def _templates(self) -> list[Configuration]:
        """Later ones take precedence as the run that stands for a row or a column."""
        return sorted(self.table.configurations, key=lambda c: c.is_finished or bool(c.working))

    @cached_property
    def rows(self) -> dict[str, RunRecord]:
        """By size. Models of unknown size follow in the order of launching."""
        rows = {each.run.model_label: each.run for each in self.table.configurations}
        for each in self._templates:
            if each.run.model_size or not rows[each.run.model_label].model_size:
                rows[each.run.model_label] = each.run
        return dict(sorted(rows.items(), key=lambda row: row[1].model_size or float("inf")))

    @cached_property
    def columns(self) -> dict[str, RunRecord]:
        """In the order of the registry, with a chain after its first method."""
        titles = [method.title for method in KINDS["methods"].values()]
        columns = {self.column_of(e): e.run for e in (*self.table.configurations, *self._templates)}

        def order(label: str) -> list[int]:
            parts = columns[label].method_label.split(" → ")
            return [[*map(part.startswith, titles), True].index(True) for part in parts]

        return {label: columns[label] for label in sorted(columns, key=order)}

    @cached_property
    def in_order(self) -> list[Configuration]:
        places = ((row, column) for row in self.rows for column in self.columns)
        return [each for place in places for each in self.cells.get(place, ())]

    @cached_property
    def architectures(self) -> dict[str, dict[str, str]]:
        """The rows of models that come in named sizes, by architecture and size."""
        families: dict[str, dict[str, str]] = defaultdict(dict)
        for row in self.rows:
            family, size = architecture(row)
            if size:
                families[family][size] = row
        return dict(sorted(families.items(), key=lambda family: (-len(family[1]), family[0])))

    @cached_property
    def sizes(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (architecture(row)[1] for row in self.rows))))

    @cached_property
    def breakdowns(self) -> list[tuple[Configuration, dict[tuple[str, str], dict[str, Result]]]]:
        """For each configuration, its labelled results by breakdown and control, then by split."""
        listed = []
        for configuration in self.in_order:
            rows: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
            for place, result in self.table.results[configuration].by_place.items():
                if place[:2] == self.metric and place[4]:
                    rows[place[4], place[3]][result.split] = result
            if rows:
                briefest = sorted(rows.items(), key=lambda row: row[0][0].count(","))
                listed.append((configuration, dict(briefest)))
        return listed


def leading_metrics(
    configurations: Sequence[Configuration], offered: Mapping[str, MetricKey]
) -> list[MetricKey]:
    """Returns the first metrics of each diagnostic, as many as the diagnostic puts forward."""
    leading: dict[MetricKey, None] = {}
    examples = {(c.run.world_key, kind): c for c in configurations for kind in c.diagnostics}
    for (_, kind), configuration in examples.items():
        names = [metric.name for metric in offered.values() if metric.diagnostic == kind][:1]
        if (diagnostic := configuration.diagnostic(kind)) and configuration.world:
            names = diagnostic.metric_names(configuration.world)[: diagnostic.leading] or names
        names = [name for name in names if not metric_info(name, kind).across_seeds]
        leading |= {MetricKey(kind, name): None for name in names}
    return list(leading)


@dataclass
class Section:
    """A study's configurations in one kind of world."""

    table: ResultsTable
    configurations: list[Configuration]
    offered: Mapping[str, MetricKey]

    @property
    def title(self) -> str:
        first = self.configurations[0]
        return first.world.title if first.world else first.run.world_label.partition(" · ")[0]

    @cached_property
    def leading(self) -> list[MetricKey]:
        return leading_metrics(self.configurations, self.offered)

    @cached_property
    def worlds(self) -> dict[str, list[Configuration]]:
        worlds = defaultdict(list)
        for configuration in self.configurations:
            worlds[configuration.run.world_key].append(configuration)
        return dict(worlds)

    def baselines(self, world_key: str) -> list[Baselines]:
        sets = self.table.baselines
        return [each for each in sets if each.configurations[0].run.world_key == world_key]

    def result(self, configuration: Configuration, metric: MetricKey) -> Result | None:
        """Returns the figure in distribution, if the configuration has finished."""
        results = self.table.results[configuration]
        return results.get(metric, "id") if configuration.is_finished else None

    @cached_property
    def columns(self) -> list[Column]:
        """The leading metrics in distribution, and the first of them on each other split.

        A column in distribution has no title. A metric gets other splits too wherever some
        configuration would otherwise show nothing for it.
        """
        columns = []
        for metric in self.leading:
            titles = defaultdict(set)
            for configuration in self.configurations:
                results = self.table.results[configuration]
                if metric == self.leading[0] or not results.get(metric, "id"):
                    for place in results.by_place:
                        if place[:2] == metric and place[2] != "id" and not any(place[3:]):
                            titles[place[2]].add(configuration.split_title(place[2]))
            columns.append(Column("", metric, "id"))
            columns += [Column(" or ".join(sorted(titles[s])), metric, s) for s in titles]
        return columns


def sections(table: ResultsTable, offered: Mapping[str, MetricKey]) -> list[Section]:
    by_kind = defaultdict(list)
    for configuration in table.configurations:
        by_kind[configuration.specs[-1]["world"]["kind"]].append(configuration)
    return [Section(table, members, offered) for members in by_kind.values()]
