"""Chooses among the candidates of `select`. It reads their scores on `dev`, and no test result.

A cell is the set of configurations that differ only in their selected parameters.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ValidationError

from evaluation.analysis.configurations import Configuration, LeftOut, describe_settings
from evaluation.grids.dev import DEV_SCORE
from simulators.kinds import digest
from simulators.worlds import Json

Provenances = Mapping[str, Mapping[str, Json]]
_WAITING = "select chooses on dev once all runs of this cell have ended"


class _DevScore(BaseModel, allow_inf_nan=False):
    """A run's score. It is validated, since it may come from an imported bundle."""

    metric: str
    value: float
    best: Literal["high", "low"]


@dataclass
class _Candidate:
    configurations: list[Configuration]
    """There are several if its runs had different scorers or resolved models."""
    scores: list[_DevScore]
    """One score for each seed that has one."""

    @property
    def name(self) -> str:
        return describe_settings(self.configurations[0].selected)

    @property
    def mean(self) -> float:
        return fmean(score.value for score in self.scores)

    def rank(self) -> tuple[int, float, list[int]]:
        """Orders by the number of scored seeds, then by their mean, then as listed."""
        first = self.configurations[0]
        listed = first.specs[-1]["select"]
        order = [[*listed[name], value].index(value) for name, value in first.selected.items()]
        mean = float(f"{self.mean:.12g}")  # so that rounding errors do not break a tie
        return -len(self.scores), -mean if self.scores[0].best == "high" else mean, order


def choose(
    configurations: Sequence[Configuration], provenances: Provenances
) -> tuple[list[Configuration], list[LeftOut]]:
    """Returns the configurations that tables show, and the finished runs that were not chosen.

    `provenances` maps each run's id to its provenance. Until a cell's runs have ended, one of its
    active runs stands for it.
    """
    cells: dict[str, dict[str, list[Configuration]]] = defaultdict(lambda: defaultdict(list))
    for configuration in configurations:
        if configuration.selected:
            cells[_cell_key(configuration)][digest(configuration.selected)].append(configuration)
    reasons: dict[Configuration, str] = {}
    stand_ins: dict[Configuration, Configuration] = {}
    for cell in cells.values():
        members = [member for alike in cell.values() for member in alike]
        if working := [(member, run) for member in members if (run := member.working)]:
            member, run = max(working, key=lambda pair: pair[1].stage is not None)
            stand_ins[member] = replace(member, runs=[run], unfinished=[], choice=_WAITING)
            reasons |= dict.fromkeys(members, _WAITING)
        else:
            reasons |= _decide([_candidate(alike, provenances) for alike in cell.values()])
    reasons |= _further_tests(configurations, reasons)
    shown = [stand_ins.get(c, c) for c in configurations if c in stand_ins or c not in reasons]
    left_out = [LeftOut(run, why) for c, why in reasons.items() if c.is_finished for run in c.runs]
    return shown, left_out


def _cell_key(configuration: Configuration) -> str:
    *earlier, last = configuration.specs
    ignored = {*configuration.selected, "model.id", "model.spend_limit"}
    kinds = {
        part: {name: value for name, value in last[part].items() if f"{part}.{name}" not in ignored}
        for part in ("model", "method")
    }
    # Each seed builds on another run, so ancestors count by their settings.
    ancestors = [[spec["world"], spec["method"], {**spec["model"], "id": None}] for spec in earlier]
    tests = configuration.run.world_key, last["diagnostics"]
    return digest(ancestors, kinds, tests, last["select"], configuration.is_smoke)


def _candidate(alike: list[Configuration], provenances: Provenances) -> _Candidate:
    by_seed = {}
    for run in sorted((run for c in alike for run in c.runs), key=lambda run: run.number):
        if run.status == "succeeded":
            try:
                by_seed[run.seeds] = _DevScore.model_validate(provenances[run.id].get(DEV_SCORE))
            except ValidationError:
                by_seed.pop(run.seeds, None)
    return _Candidate(alike, list(by_seed.values()))


def _decide(candidates: Sequence[_Candidate]) -> dict[Configuration, str]:
    """Marks the chosen candidate, and returns why each of the others is left out."""
    if not (scored := [candidate for candidate in candidates if candidate.scores]):
        for configuration in (c for candidate in candidates for c in candidate.configurations):
            configuration.choice = "not chosen: no candidate of select has a score on dev"
        return {}
    chosen = min(scored, key=_Candidate.rank)
    seeds, metric = len(chosen.scores), chosen.scores[0].metric
    compared = sum(len(candidate.scores) == seeds for candidate in scored)
    listed = math.prod(map(len, chosen.configurations[0].specs[-1]["select"].values()))
    among = f"{compared} of {listed}" if compared < listed else str(listed)
    tied = sum(candidate.rank()[:2] == chosen.rank()[:2] for candidate in scored)
    # Replies to the items of dev are not stored, so they cannot be scored again.
    is_stale = any(run.rescored_from for s in scored for c in s.configurations for run in c.runs)
    for configuration in chosen.configurations:
        configuration.choice = (
            f"{chosen.name} chosen by {metric} on dev ({chosen.mean:.4g}) among {among} "
            f"candidate{'s' * (listed > 1)}"
            + f", as the first of {tied} that tie" * (tied > 1)
            + ", with scores on dev from before the replies were scored again" * is_stale
            + "; the others are left out" * (len(candidates) > 1)
        )

    def reason(other: _Candidate) -> str:
        start = f"select chose {chosen.name} over {other.name}"
        if len(other.scores) < seeds:
            return f"{start}, which has a score on dev for {len(other.scores)} of {seeds} seeds"
        if other.rank()[1] == chosen.rank()[1]:
            return f"{start}: they tie in {metric} on dev, and the value listed first wins"
        return f"{start}: {metric} on dev is {chosen.mean:.4g} against {other.mean:.4g}"

    others = (candidate for candidate in candidates if candidate is not chosen)
    return {member: reason(other) for other in others for member in other.configurations}


def _further_tests(
    configurations: Sequence[Configuration], reasons: Mapping[Configuration, str]
) -> dict[Configuration, str]:
    """Returns the configurations that only test a left-out candidate's model again."""
    by_run = {
        run_id: reason
        for member, reason in reasons.items()
        for run in member.runs
        for run_id in filter(None, (run.id, run.rescored_from))
    }
    return {
        member: by_run[parent]
        for member in configurations
        if not member.selected and member.specs[-1]["method"]["kind"] == "zero_shot"
        if (parent := member.specs[-1]["model"].get("id")) in by_run
    }
