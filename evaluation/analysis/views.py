"""Two arrangements of the results table: one metric in one world, and a whole study."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evaluation.analysis.configurations import Configuration, RunRecord, describe_settings
from evaluation.analysis.results_table import Baselines, MetricKey, Result, ResultsTable
from evaluation.kinds import SIZE_SEPARATOR
from evaluation.registry import KINDS, metric_info
from evaluation.results import TASK
from simulators.worlds import World


class Column(NamedTuple):
    title: str
    metric: MetricKey
    split: str


def architecture(model_label: str) -> tuple[str, str]:
    """Returns the label without the name of its size, and that name if it has one."""
    family, _, size = model_label.partition(SIZE_SEPARATOR)
    return family, size


def shown_with(metric: MetricKey, world: World | None) -> list[MetricKey]:
    """Returns the metric and, if it uses a tolerance, the world's first measure of error size."""
    beside = (
        world.measures[:1]
        if world and metric_info(metric.name, metric.diagnostic).by_tolerance
        else ()
    )
    return [metric, *(MetricKey(metric.diagnostic, name) for name in beside)]


def _names_column(configuration: Configuration, setting: str) -> bool:
    """Returns whether a setting belongs in the title of its method's column.

    A value that `select` chose may differ from row to row, so it stays in its cell.
    """
    return setting.startswith("method.") and setting not in configuration.selected


@dataclass
class WorldView:
    """One metric in one world, with a row for each model and a column for each method."""

    table: ResultsTable
    offered: Mapping[str, MetricKey]
    chosen: str
    """The key in `offered` of the metric that is shown."""
    tolerance: float | None
    tasks: Sequence[str] = ()
    """The tasks by which some result of the metric is stored."""
    task: str = ""
    """The one of `tasks` that the table shows, or empty for all items."""

    @property
    def metric(self) -> MetricKey:
        return self.offered[self.chosen]

    @property
    def world(self) -> World | None:
        return self.table.configurations[0].world

    @cached_property
    def splits(self) -> list[str]:
        """The splits that have a result or that the runs will test, in the world's order."""
        parts = self.table.results.values()
        tested = [place[2] for part in parts for place in part.by_place if place[:2] == self.metric]
        for member in self.table.configurations:
            diagnostic = member.diagnostic(self.metric.diagnostic)
            if diagnostic and member.world and not (tested and member.is_finished):
                tested += diagnostic.tested_splits(member.world)
        known = self.world.test_splits() if self.world else ()
        return [s for s in dict.fromkeys((*known, *tested)) if s in tested] or ["id"]

    @cached_property
    def lines(self) -> list[Column]:
        """The metrics and splits that each cell shows, with the headline first."""
        title = self.table.configurations[0].split_title
        first, *others = (Column(title(split), self.metric, split) for split in self.splits)
        beside = [] if self.task else shown_with(self.metric, self.world)[1:]
        return [
            first,
            *(Column(metric_info(m.name, m.diagnostic).title, m, first.split) for m in beside),
            *others,
        ]

    def headline(self, configuration: Configuration) -> Result | None:
        return self.table.results[configuration].get(self.metric, self.splits[0])

    @cached_property
    def _method_settings(self) -> dict[str, dict[str, None]]:
        """For each method, the settings that vary for some model. Each value gets a column."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for configuration, settings in self.table.settings.items():
            varied = (name for name in settings if _names_column(configuration, name))
            names[configuration.run.method_label] |= dict.fromkeys(varied)
        return names

    def column_of(self, configuration: Configuration) -> str:
        label = configuration.run.method_label
        names = self._method_settings[label]
        settings_text = describe_settings(
            {n: configuration.settings.get(n) for n in names if _names_column(configuration, n)}
        )
        return f"{label} ({settings_text})" if settings_text else label

    def variant(self, configuration: Configuration) -> str:
        """Returns the settings that distinguish the configuration from others in its cell."""
        settings = self.table.settings[configuration].items()
        return describe_settings(
            {name: v for name, v in settings if not _names_column(configuration, name)}
        )

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Configuration]]:
        """The configurations in each (row, column), with the newest first."""
        cells = defaultdict(list)
        for member in sorted(self.table.configurations, key=lambda member: -member.run.number):
            cells[member.run.model_label, self.column_of(member)].append(member)
        return dict(cells)

    @cached_property
    def _templates(self) -> list[Configuration]:
        """Candidates to represent a row or a column. Later ones, finished or active, win."""
        return sorted(self.table.configurations, key=lambda c: c.is_finished or bool(c.working))

    @cached_property
    def rows(self) -> dict[str, RunRecord]:
        """A run for each model, sorted by model size. Models of unknown size follow in launch
        order.
        """
        rows = {member.run.model_label: member.run for member in self.table.configurations}
        for candidate in self._templates:
            if candidate.run.model_size or not rows[candidate.run.model_label].model_size:
                rows[candidate.run.model_label] = candidate.run
        return dict(sorted(rows.items(), key=lambda row: row[1].model_size or float("inf")))

    @cached_property
    def columns(self) -> dict[str, RunRecord]:
        """A run for each method, in registry order. A chain of methods follows its first method."""
        titles = [method.title for method in KINDS["methods"].values()]
        columns = {self.column_of(e): e.run for e in (*self.table.configurations, *self._templates)}

        def order(label: str) -> list[int]:
            parts = columns[label].method_label.split(" → ")
            return [[*map(part.startswith, titles), True].index(True) for part in parts]

        return {label: columns[label] for label in sorted(columns, key=order)}

    @cached_property
    def in_order(self) -> list[Configuration]:
        """All configurations, row by row and then column by column."""
        places = ((row, column) for row in self.rows for column in self.columns)
        return [member for place in places for member in self.cells.get(place, ())]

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


def tasks_of(table: ResultsTable, metric: MetricKey) -> list[str]:
    """Returns the tasks for which the table has a result of the metric."""
    parts = (*table.results.values(), *table.baselines)
    results = (r for part in parts for place, r in part.by_place.items() if place[:2] == metric)
    return sorted({str(result.labels[TASK]) for result in results if TASK in result.labels})


def keep_task(table: ResultsTable, task: str) -> None:
    """Keeps only the results of one task, which then stand in the places of the overall results.

    They keep their labels, so an export still names the task.
    """
    for part in (*table.results.values(), *table.baselines):
        part.by_place = {
            (*place[:4], result.breakdown_without(TASK)): result
            for place, result in part.by_place.items()
            if str(result.labels.get(TASK, "")) == task
        }


def leading_metrics(
    configurations: Sequence[Configuration], offered: Mapping[str, MetricKey]
) -> list[MetricKey]:
    """Returns the first metrics of each diagnostic, as many as its `leading` attribute says."""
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
        return [
            candidate
            for candidate in sets
            if candidate.configurations[0].run.world_key == world_key
        ]

    def result(self, configuration: Configuration, metric: MetricKey) -> Result | None:
        """Returns the in-distribution result, or None if the configuration has not finished."""
        results = self.table.results[configuration]
        return results.get(metric, "id") if configuration.is_finished else None

    @cached_property
    def columns(self) -> list[Column]:
        """The leading metrics in distribution, and the first of them on every other split.

        An in-distribution column has no title. Any other leading metric also gets columns for other
        splits if a configuration has no in-distribution result for it.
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
    """Splits a study's table into one section for each kind of world."""
    by_kind = defaultdict(list)
    for configuration in table.configurations:
        by_kind[configuration.specs[-1]["world"]["kind"]].append(configuration)
    return [Section(table, members, offered) for members in by_kind.values()]
