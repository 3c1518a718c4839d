"""What every call of the library does to leave its caller's process as it found it."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from evaluation.plugins.loading import load_plugins
from simulators.kinds import UserError
from store.database import Database
from store.opening import open_database, read_settings
from store.redaction import redact
from store.settings import Settings
from workers.models.guest import IS_GUEST

# Runs seed torch's one generator and share the loaded network, so two at once would be wrong.
_TURN = threading.RLock()


class InputError(UserError, ValueError):
    """What the library raises for a fault that its caller can mend."""


@contextmanager
def library_call() -> Iterator[Settings]:
    """Yields the lab's settings, with its plugins loaded. The user's faults become InputError."""
    settings = None
    try:
        settings = read_settings()
        load_plugins(settings.plugins)
        yield settings
    except UserError as error:
        message = redact(str(error), settings) if settings else str(error)
        refusal = InputError(message)
        for note in getattr(error, "__notes__", ()):
            refusal.add_note(note)
        raise refusal from error.__cause__


@contextmanager
def opened_lab(settings: Settings, *, create: bool = False) -> Iterator[Database]:
    if not (create or settings.database_url or (settings.home / "worldlab.db").exists()):
        raise UserError(f"WORLDLAB_HOME: there is no lab in {settings.home} yet.")
    database = open_database(settings)
    try:
        yield database
    finally:
        database.engine.dispose()


@contextmanager
def as_guest() -> Iterator[None]:
    """Surrounds work that may run a model."""
    with _TURN, ExitStack() as restore:
        restore.callback(IS_GUEST.reset, IS_GUEST.set(True))
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            restore.enter_context(_torch_generators_kept(torch))
            cuda = torch.backends.cuda
            restore.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
            # The caller may be inside `no_grad`, in which nothing could be trained.
            restore.enter_context(torch.inference_mode(False))
            restore.enter_context(torch.enable_grad())
        else:
            restore.callback(_reset_torch)
        try:
            yield
        except KeyboardInterrupt:
            from workers.loaders import hf

            hf.unload()  # Ctrl-C may have come while an adapter was half attached
            raise


@contextmanager
def _torch_generators_kept(torch: Any) -> Iterator[None]:
    """Unlike `torch.random.fork_rng`, it does not start CUDA, which takes a GPU's memory."""
    seed, state = torch.initial_seed(), torch.get_rng_state()
    cuda_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    mps_state = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    try:
        yield
    finally:
        torch.manual_seed(seed)  # for the devices that had not been started
        torch.set_rng_state(state)
        torch.cuda.set_rng_state_all(cuda_states)
        if mps_state is not None:
            torch.mps.set_rng_state(mps_state)


def _reset_torch() -> None:
    """Puts torch back as a fresh import has it, so that a run's seed does not reach the caller."""
    if torch := sys.modules.get("torch"):
        torch.seed()
        torch.backends.cuda.enable_cudnn_sdp(True)
