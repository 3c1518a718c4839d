"""Downloads and loads a language model, and keeps the last one in memory between runs."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evaluation.kinds import require
from evaluation.models.hf import STAND_IN, HuggingFace
from evaluation.protocols import DOWNLOADING
from simulators.extras import HasVocabulary
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from workers.loaders import LoadRequest
from workers.models.hf import sources

if TYPE_CHECKING:
    from workers.models.hf.base_model import BaseModel

_TOKENS_SHOWN = 30

_loaded: list["BaseModel"] = []


def unload() -> None:
    """Drops the model that is kept between runs."""
    _loaded.clear()


def load(request: LoadRequest) -> object:
    spec, workspace = require(request.model, HuggingFace), request.workspace
    workspace.begin(DOWNLOADING)
    revision = request.provenance.get("revision", spec.revision)
    folders, convert = request.settings.all_model_folders, request.settings.convert_pickles
    if spec.name == STAND_IN:
        spec, source = _stand_in(spec, request)
    else:
        source = sources.fetch(spec.name, revision, folders, convert_pickles=convert)
    workspace.note({"revision": source.revision})

    workspace.begin("loading")  # torch is imported only now, so a wrong name fails at once
    from workers.models import devices
    from workers.models.hf.base_model import BaseModel, LoadOptions
    from workers.models.hf.language_model import LanguageModel
    from workers.models.hf.tokens_as_text import TokensAsTextModel

    if spec.tokens == "native":
        return _load_native(spec, source, request)
    settings = request.settings
    options = LoadOptions(settings.device, spec.precision, spec.quantization, settings.cpu_kernels)
    if not _loaded or (_loaded[0].source, _loaded[0].options) != (source, options):
        _loaded.clear()
        devices.release_memory()
        workspace.log(f"Loading {source.name} at revision {source.revision[:12]}")
        _loaded.append(BaseModel(source, options))
    model = LanguageModel.open(_loaded[0], spec, workspace.log, workspace.heartbeat)
    workspace.note(model.provenance())
    if isinstance(world := request.world, TokenWorld):
        reader = TokensAsTextModel(model, tuple(world.vocabulary()))
        with suppress(UserError):  # whatever reads the world's tokens as text will say so
            tokens = tuple(range(min(len(reader.vocabulary), _TOKENS_SHOWN)))
            workspace.note({"tokens_as_text": reader.as_read(tokens)})
    return model


def _stand_in(spec: HuggingFace, request: LoadRequest) -> tuple[HuggingFace, sources.Source]:
    """Makes a smoke run's model. With native tokens, it gets the world's and a start token."""
    from workers.models.hf.random_models import stand_in

    if spec.tokens == "native":
        names = (*require(request.world, HasVocabulary).vocabulary(), None)
        spec = spec.model_copy(update={"vocabulary": names, "start_token": len(names) - 1})
    folder = stand_in(len(spec.vocabulary)) if spec.vocabulary else stand_in()
    return spec, sources.Source(STAND_IN, Path(folder.name), "random", on_hub=False)


def _load_native(spec: HuggingFace, source: sources.Source, request: LoadRequest) -> object:
    from workers.models import devices
    from workers.models.hf.native import wrap_checkpoint
    from workers.models.wrapped.model import WrappedModel

    world, workspace = require(request.world, HasVocabulary), request.workspace
    if _loaded:
        unload()
        devices.release_memory()
    workspace.log(f"Loading {source.name} at revision {source.revision[:12]}")
    wrapping = wrap_checkpoint(source, spec, request.settings.device, world.vocabulary())
    try:
        model = WrappedModel.open(wrapping, world, workspace.heartbeat)
    except UserError as error:
        raise UserError(f"model.{error}") from None
    workspace.note({"model": source.name, "tokens": "native"} | model.provenance())
    return model
