"""Imports the operator's plugins, and traces errors to their code."""

import importlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from evaluation.registry import KINDS, plugin_kinds

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "worldlab"

FAILURES: dict[str, str] = {}
"""Why each plugin that this process could not import failed, by the plugin's name."""
_attempted: set[str] = set()


def load_plugins(names: Iterable[str]) -> None:
    """Imports the installed plugins and these files or modules, each once in a process.

    A plugin that fails is logged and listed in `FAILURES`, and none of its kinds stay registered.
    """
    importers: dict[str, Callable[[], object]] = {
        entry.value: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)
    }
    importers |= {name: partial(import_plugin, name) for name in names}
    for name in (name for name in importers if name not in _attempted):
        _attempted.add(name)
        before = {group: dict(members) for group, members in KINDS.items()}
        try:
            with redirect_stdout(sys.stderr):  # a command's own output may be JSON
                importers[name]()
        except (Exception, SystemExit) as error:
            KINDS.update(before)
            FAILURES[name] = why_import_failed(error)
            logger.error("The plugin %s could not be imported", name, exc_info=error)


def import_plugin(name: str) -> None:
    """Imports a module by its name, or a Python file or a package's folder by its path."""
    path = Path(name).expanduser()
    if path.suffix != ".py" and path.name == name:
        importlib.import_module(name)
        return
    path = path.resolve()
    file = path / "__init__.py" if path.is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}")
    if str(path.parent) not in sys.path:  # so that it can import the files beside it
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    module_name = path.stem.replace(".", "_")
    usual = importlib.util.find_spec(module_name)
    if usual and usual.origin and Path(usual.origin).resolve() == file:
        importlib.import_module(module_name)
        return
    # Another module has its name, as with a plugin in `app.py` or `random.py`.
    while module_name in sys.modules or importlib.util.find_spec(module_name):
        module_name += "_"
    spec = importlib.util.spec_from_file_location(module_name, file)
    if not (spec and spec.loader):
        raise ImportError(f"{file} is no Python file")
    sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[module_name])


def why_import_failed(error: BaseException) -> str:
    """Returns the error, with the statement of the innermost module that was being imported."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:500]}{place}"


def place_in_plugin(error: BaseException) -> str | None:
    """Returns the last line of a plugin's code that the error passed through, if there is one."""
    packages = {kind.__module__.partition(".")[0] for kind in plugin_kinds()}
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}, in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] in packages
    ]
    if places:
        return places[-1]
    return place_in_plugin(error.__cause__) if error.__cause__ else None
