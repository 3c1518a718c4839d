"""Lists what Worldlab 0.1 could not run, so that its stored runs keep their verdicts."""

from evaluation.specs import Lineage

# For each world, the report card's diagnostics that Worldlab 0.1 refused to run there.
_REFUSED = {
    "automaton": ("detours",),
    "lattice": ("detours",),
    "seating": ("detours",),
    "othello": ("detours", "length"),
    "weights": ("probe",),
}


def refused_diagnostics(lineage: Lineage) -> tuple[str, ...]:
    """Returns the diagnostics that apply to the last run today, but did not in Worldlab 0.1."""
    world = lineage.specs[-1].world.kind
    if (world, lineage.root.kind) == ("point_mass", "scratch"):
        return ("probe",)
    return _REFUSED.get(world, ())
