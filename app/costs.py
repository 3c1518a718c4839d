"""Estimates what runs will cost at endpoints with prices. No request is sent.

Each diagnostic is rehearsed on a few items with a stand-in that only collects its requests, so the
estimate counts few-shot examples, prompts and samples as the real run would send them.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from evaluation.lineage import Lineage
from evaluation.models.endpoint import Endpoint
from evaluation.specs import RunSpec, StudyRun
from simulators.deadlines import OutOfTime, time_limit
from store.runs import planning
from store.runs.planning import Parent
from store.runs.spending import money
from store.settings import EndpointSettings, Settings

if TYPE_CHECKING:
    from workers.rehearsal import Usage

logger = logging.getLogger(__name__)

_SECONDS = 3


def cost_notes(
    settings: Settings, runs: Sequence[RunSpec], parents: Mapping[str, Parent]
) -> list[str]:
    """Returns an estimate, as a few sentences, for each priced endpoint that the runs use."""
    priced = {name for name, server in settings.endpoints.items() if server.has_prices}
    by_endpoint: dict[str, dict[str, list[Lineage]]] = defaultdict(lambda: defaultdict(list))
    for run in lineages(runs, parents):
        if (name := run.root.endpoint_name()) and name in priced:
            by_endpoint[name][run.configuration_key()].append(run)
    if not by_endpoint:
        return []
    from workers.rehearsal import expected_usage  # it imports `openai`, which is slow

    notes = []
    for name, configurations in by_endpoint.items():
        server, usages = settings.endpoint(name), list[tuple[Lineage, "Usage"]]()
        try:
            with time_limit(_SECONDS):
                for seeds in configurations.values():
                    world = planning.opened(settings, seeds[0].specs[-1].world)
                    usage = expected_usage(seeds[0], world, server)
                    usages += [(run, usage) for run in seeds]
        except OutOfTime:
            notes.append(f"The cost at {name} is not estimated, as that would take too long.")
        except Exception:  # a method or a plugin may not cope with the stand-in's empty replies
            logger.debug("A rehearsal failed", exc_info=True)
            notes.append(f"The cost at {name} is not estimated, as it depends on the replies.")
        else:
            notes.append(_describe(name, server, usages))
    return notes


def lineages(runs: Sequence[RunSpec], parents: Mapping[str, Parent]) -> Iterator[Lineage]:
    """Yields each run with its ancestors, which are stored or have a label among these runs."""
    labelled: dict[str | None, Lineage] = {}
    for run in runs:
        earlier = labelled.get(run.model.parent_id())
        lineage = Lineage([*earlier.specs, run]) if earlier else planning.lineage_of(run, parents)
        if isinstance(run, StudyRun) and run.label:
            labelled[run.label] = lineage
        yield lineage


def _describe(name: str, server: EndpointSettings, runs: Sequence[tuple[Lineage, "Usage"]]) -> str:
    lowest = sum(server.cost(usage.prompt_tokens, 0) for _, usage in runs)
    highest = [server.cost(usage.prompt_tokens, usage.reply_tokens) for _, usage in runs]
    requests = sum(usage.requests for _, usage in runs)
    note = (
        f"Estimated cost at {name}: about {money(lowest, server.currency)} for the prompts of "
        f"{requests:,.0f} requests, and {money(sum(highest), server.currency)} in all if every "
        "reply reaches its token limit. This is an estimate from sample prompts."
    )
    if any(method.scaffolded for run, _ in runs for method in run.methods):
        note += " It leaves out the further requests that a method makes after a reply."
    limits = [_limit(server, run) for run, _ in runs]
    if not all(limits):
        return f"{note} No spending limit is set{' for some runs' * any(limits)}."
    total = money(sum(limits), server.currency)
    note += f" The spending limit{' of each run adds up to' if runs[1:] else ' is'} {total}"
    may_stop = any(cost > limit for cost, limit in zip(highest, limits, strict=True))
    return note + (", so a run may stop before it has finished." if may_stop else ".")


def _limit(server: EndpointSettings, run: Lineage) -> float:
    asked = run.root.spend_limit if isinstance(run.root, Endpoint) else None
    return asked or server.spend_limit or 0
