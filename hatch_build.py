"""Builds a wheel that installs nothing but `worldlab`.

Research repositories often have an `evaluation.py` or an `app.py` of their own. The wheel therefore
holds the lab's packages under `worldlab/_internal/`, with their imports changed to match. So the
source must import them with `from … import`, and derive module names in strings from `__package__`.
"""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("app", "evaluation", "simulators", "store", "workers")
DATA_FOLDERS = ("migrations", "static", "templates")

_OUR_PACKAGE = rf"(?=(?:{'|'.join(PACKAGES)})\b)"
_FROM_IMPORT = re.compile(rf"^( *from ){_OUR_PACKAGE}(?=[\w.]+ import )", re.MULTILINE)
_PLAIN_IMPORT = re.compile(rf"^ *import {_OUR_PACKAGE}", re.MULTILINE)


class InternalPackages(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # a checkout keeps its plain imports
            return
        self._staging = tempfile.TemporaryDirectory()
        root, package = Path(self.root), Path(self._staging.name, "worldlab")
        skipped = shutil.ignore_patterns("__pycache__", ".*", "py.typed")
        shutil.copytree(root / "worldlab", package, ignore=skipped)
        for name in (*PACKAGES, *DATA_FOLDERS):
            shutil.copytree(root / name, package / "_internal" / name, ignore=skipped)
        (package / "_internal" / "__init__.py").touch()
        for path in package.rglob("*.py"):
            source = path.read_text("utf-8")
            if _PLAIN_IMPORT.search(source):
                raise ValueError(f"{path.name} must import the lab's packages with `from`.")
            path.write_text(_FROM_IMPORT.sub(r"\1worldlab._internal.", source), "utf-8")
        build_data["force_include"][str(package)] = "worldlab"
