"""Shows a diagnostic that was added to a study in the rows of the runs that it was added to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evaluation.analysis.configurations import Configuration, RunRecord

PROVENANCE_KEY = "added_diagnostic"
"""Marks a run that only tests its parent's model, in its parent's world and with its seed."""


def fold(
    configurations: Sequence[Configuration], originals: Mapping[str, RunRecord]
) -> list[Configuration]:
    """Moves added runs into their originals' configurations, and returns those that remain.

    `originals` maps the id of each added run to the run that it was added to. Runs keep a row of
    their own if no row has their original's settings and seed, or if that row has the diagnostic
    already, with other settings or another scorer. So nothing is hidden or pooled wrongly.
    """
    by_key = defaultdict(list)
    for configuration in configurations:
        by_key[configuration.run.configuration_key].append(configuration)

    def host_of(run: RunRecord) -> Configuration | None:
        if not (original := originals.get(run.id)):
            return None
        candidates = by_key[original.configuration_key]
        if run.status != "succeeded":
            return next(iter(candidates), None)
        # A run that was scored again or repeated has been replaced by one with the same model.
        matches = [
            (counted is original, host)
            for host in candidates
            for counted in host.runs
            if host.is_finished
            and (counted.seeds, counted.resolved_model) == (original.seeds, original.resolved_model)
        ]
        return max(matches, key=lambda match: match[0], default=(False, None))[1]

    remaining = []
    for configuration in reversed(configurations):  # the newest settings get the originals' rows
        members = [*configuration.runs, *configuration.unfinished]
        if not any(run.id in originals for run in members):
            remaining.append(configuration)
            continue
        kinds = list(configuration.run.scorer_versions)
        by_host: dict[Configuration | None, list[RunRecord]] = defaultdict(list)
        for run in members:
            host = host_of(run)
            is_free = host and kinds[0] not in (*host.run.scorer_versions, *host.added)
            by_host[host if is_free and not kinds[1:] else None].append(run)
        for host, runs in by_host.items():
            finished = [run for run in runs if run.status == "succeeded"]
            others = [run for run in runs if run.status != "succeeded"]
            if host is None:
                first, rest = (finished, others) if finished else (others[:1], others[1:])
                remaining.append(replace(configuration, runs=first, unfinished=rest))
                continue
            host.unfinished += others
            if finished:
                part = replace(configuration, runs=finished, unfinished=[])
                host.added = {kinds[0]: part} | host.added
    return remaining[::-1]
