"""Tells which version of each scorer produced a stored run's results.

A run records the versions in its provenance, so backups and bundles include them.
"""

from collections.abc import Mapping
from typing import Any

from evaluation.specs import RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError
from store.tables import SUCCEEDED, Run

PROVENANCE_KEY = "scorers"
_UNRECORDED = "1.1"


def stored_version(provenance: Mapping[str, Any], diagnostic: str) -> str:
    """Returns the version that scored the diagnostic. Worldlab 0.1 recorded none, and had 1.1."""
    versions = provenance.get(PROVENANCE_KEY)
    return str(versions.get(diagnostic, _UNRECORDED)) if isinstance(versions, dict) else _UNRECORDED


def changed_since(provenance: Mapping[str, Any], spec: RunSpec) -> list[str]:
    """Returns the spec's diagnostics whose scorer is no longer the one that was recorded."""
    versions = spec.scorer_versions().items()
    return [kind for kind, version in versions if stored_version(provenance, kind) != version]


def is_outdated(run: Run) -> bool:
    """Returns whether the run succeeded under a scorer that has changed since."""
    try:
        spec = runnable_spec(run.spec)
    except UserError:  # one of its kinds is not installed, so there is nothing to compare
        return False
    return run.status == SUCCEEDED and bool(changed_since(run.provenance, spec))
