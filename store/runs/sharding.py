"""Splits a planned study into shards. The result depends only on the study, not on the machine."""

from collections.abc import Sequence
from typing import Any

from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import digest
from store.runs.planning import Plan

# A checkpoint's real size is known only where it has been downloaded.
_ASSUMED_PARAMETERS = 10**9


def study_key(plan: Plan, count: int) -> str:
    """Returns a key that changes with the study, with its scorers and with the number of shards."""
    positions = {row["id"]: position for position, row in enumerate(plan.runs)}

    def identity(row: dict[str, Any]) -> list[Any]:
        scorers = runnable_spec(row["spec"]).scorer_versions()
        model = row["spec"]["model"] | {"id": positions.get(row["parent_id"])}
        model.pop("spend_limit", None)  # raising it continues the same study
        return [row["spec"] | {"model": model}, row["label"], row["world_key"], scorers]

    study = {name: value for name, value in (plan.study or {}).items() if name != "id"}
    return digest(study, count, [identity(row) for row in plan.runs])


def split(plan: Plan, count: int) -> list[list[int]]:
    """Returns the positions of each shard's runs. Only the last shards can be empty.

    Runs that build on each other form a family, which stays whole. The costliest family goes first,
    each to the shard with the least work. The costs are rough, so as far as the families allow,
    the shards also get equal numbers of runs.
    """
    families: dict[str, list[int]] = {}
    roots: dict[str, dict[str, Any]] = {}
    costs: list[int] = []
    for position, row in enumerate(plan.runs):
        root = roots[row["id"]] = roots.get(row["parent_id"], row)
        families.setdefault(root["id"], []).append(position)
        costs.append(_cost(runnable_spec(root["spec"]), runnable_spec(row["spec"])))

    def cost(family: Sequence[int]) -> int:
        return sum(costs[position] for position in family)

    shares: list[list[int]] = [[] for _ in range(count)]
    work = dict.fromkeys(range(min(count, len(families))), 0)
    quota, spare = divmod(len(plan.runs), len(work))
    for family in sorted(families.values(), key=cost, reverse=True):
        sizes = {index: len(shares[index]) for index in work}
        limit = quota + (sum(max(0, size - quota) for size in sizes.values()) < spare)
        with_room = [index for index, size in sizes.items() if size + len(family) <= limit]
        chosen = min(with_room, key=work.__getitem__, default=min(sizes, key=sizes.__getitem__))
        shares[chosen] += family
        work[chosen] += cost(family)
    return [sorted(share) for share in shares]


def _cost(root: RunSpec, spec: RunSpec) -> int:
    """Returns a rough measure of work: the model's size times the sequences that it reads."""
    size = 1 + int(root.model.least_memory(_ASSUMED_PARAMETERS, trains=False)[0])

    def count(kind: Any, name: str) -> int:
        value = getattr(kind, name, None)
        return value if isinstance(value, int) else 1

    trained = count(spec.method, "steps") * count(spec.method, "batch_size") * spec.method.trains
    return size * (trained + sum(count(diagnostic, "n") for diagnostic in spec.diagnostics))
