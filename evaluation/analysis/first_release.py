"""Lists what Worldlab 0.1 could not run, so that its stored runs keep their verdicts."""

from evaluation.lineage import Lineage

_LACKED = ("intervention",)
# For each world, the report card's diagnostics that Worldlab 0.1 refused to run there.
_REFUSED = {
    "automaton": ("detours",),
    "lattice": ("detours",),
    "seating": ("detours",),
    "othello": ("detours", "length"),
    "weights": ("probe",),
}


def refused_diagnostics(lineage: Lineage) -> tuple[str, ...]:
    """Returns the diagnostics that Worldlab 0.1 lacked, or refused for the last run."""
    world = lineage.specs[-1].world.kind
    if (world, lineage.root.kind) == ("point_mass", "scratch"):
        return ("probe", *_LACKED)
    return (*_REFUSED.get(world, ()), *_LACKED)
