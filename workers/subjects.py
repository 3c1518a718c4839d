"""Loads the model with which a chain of runs began, and carries out the last run of the chain.

`root_model` and `load_and_run` use no database, so a queued run and a call from a notebook
execute the same code.
"""

import platform
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import version

from evaluation.experiment import run_experiment
from evaluation.protocols import Files, Workspace
from evaluation.specs import RunSpec
from evaluation.stored_specs import plugin_provenance, runnable_spec
from simulators.worlds import Json
from store import scorers
from store.files import RunFiles
from store.settings import Settings
from store.tables import Run
from workers import loaders

_LIBRARIES = ("worldlab", "torch", "transformers", "peft", "tokenizers", "numpy", "scikit-learn")


def with_files(settings: Settings, runs: Sequence[Run]) -> list[tuple[RunSpec, RunFiles]]:
    """Pairs each stored run's spec with its stored files."""
    return [(runnable_spec(r.spec), RunFiles(settings, r.id, r.files)) for r in runs]


def load_and_run(
    settings: Settings,
    spec: RunSpec,
    workspace: Workspace,
    ancestors: Sequence[tuple[RunSpec, Files]] = (),
    provenance: Mapping[str, Json] | None = None,
) -> None:
    """Carries out a run, and leaves its results and its provenance in the workspace.

    `ancestors` are the runs that it builds on, the oldest first. `provenance` is what the first
    run of the chain has recorded so far.
    """
    specs = [*(earlier for earlier, _ in ancestors), spec]
    versions = {"versions": _versions(), scorers.PROVENANCE_KEY: spec.scorer_versions()}
    workspace.note(versions | plugin_provenance(specs))
    model = root_model(settings, specs, workspace, provenance)
    workspace.begin("preparing")
    run_experiment(spec, model, workspace, ancestors)


def root_model(
    settings: Settings,
    specs: Sequence[RunSpec],
    workspace: Workspace,
    provenance: Mapping[str, Json] | None = None,
) -> object:
    """Returns the first spec's model, before any method, for use in the last spec's world."""
    model = specs[0].model
    for later in specs[1:]:
        model = later.model.adjust_root(model)
    request = loaders.LoadRequest(
        model=model,
        seed=specs[0].seed,
        world=specs[-1].world.opened(workspace.upload),
        spec=specs[-1],
        provenance=provenance or {},
        settings=settings,
        workspace=workspace,
    )
    return import_module(f"{loaders.__name__}.{model.loader}").load(request)


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
