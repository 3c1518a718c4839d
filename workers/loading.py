"""Maps model kinds to torch code, and keeps the last network loaded between runs."""

from collections.abc import Callable

from evaluation.models.hf import HuggingFace
from store.settings import Settings
from workers.models import devices
from workers.models.hf.base_model import BaseModel, LoadOptions
from workers.models.hf.language_model import LanguageModel
from workers.models.hf.sources import Source

_loaded: list[BaseModel] = []


def open_model(
    spec: HuggingFace,
    source: Source,
    settings: Settings,
    log: Callable[[str], None],
    heartbeat: Callable[[], None],
) -> LanguageModel:
    options = LoadOptions(settings.device, spec.precision, spec.quantization)
    if not _loaded or (_loaded[0].source, _loaded[0].options) != (source, options):
        unload()
        log(f"Loading {source.name} at revision {source.revision[:12]}")
        _loaded.append(BaseModel(source, options))
    return LanguageModel.open(_loaded[0], spec, log, heartbeat)


def unload() -> None:
    _loaded.clear()
    devices.release_memory()
