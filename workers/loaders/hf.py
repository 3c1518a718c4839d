"""Downloads and loads a language model, and keeps the last one in memory between runs."""

from typing import TYPE_CHECKING

from evaluation.kinds import require
from evaluation.models.hf import HuggingFace
from evaluation.protocols import DOWNLOADING
from workers.loaders import LoadRequest
from workers.models.hf import sources

if TYPE_CHECKING:
    from workers.models.hf.base_model import BaseModel

_loaded: list["BaseModel"] = []


def unload() -> None:
    """Drops the model that is kept between runs."""
    _loaded.clear()


def load(request: LoadRequest) -> object:
    spec, workspace = require(request.model, HuggingFace), request.workspace
    workspace.begin(DOWNLOADING)
    revision = request.provenance.get("revision", spec.revision)
    source = sources.fetch(spec.name, revision, request.settings.all_model_folders)
    workspace.note({"revision": source.revision})

    workspace.begin("loading")  # torch is imported only now, so a wrong name fails at once
    from workers.models import devices
    from workers.models.hf.base_model import BaseModel, LoadOptions
    from workers.models.hf.language_model import LanguageModel

    options = LoadOptions(request.settings.device, spec.precision, spec.quantization)
    if not _loaded or (_loaded[0].source, _loaded[0].options) != (source, options):
        _loaded.clear()
        devices.release_memory()
        workspace.log(f"Loading {source.name} at revision {source.revision[:12]}")
        _loaded.append(BaseModel(source, options))
    model = LanguageModel.open(_loaded[0], spec, workspace.log, workspace.heartbeat)
    workspace.note(model.provenance())
    return model
