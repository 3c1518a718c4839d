"""Loads a model that needs no torch, by calling its kind's `build` method."""

from evaluation.kinds import PlainModelKind, require
from workers.loaders import LoadRequest


def load(request: LoadRequest) -> object:
    kind, workspace = require(request.model, PlainModelKind), request.workspace
    for notice in kind.check_uploads(request.world, request.spec.diagnostics, workspace.upload):
        workspace.log(notice)
    return kind.build(request.world, request.seed, workspace)
