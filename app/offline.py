"""Turns a page into one HTML file that needs neither the lab nor a network."""

import json
import re
from base64 import b64encode
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from bs4 import BeautifulSoup

STATIC = Path(__file__).parent.parent / "static"
PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))

_SCRIPTS = "figure.js", "explain.js"
_IMPORT = re.compile(r'(?<=from ")\.[^"]+(?=")')
_NEEDS_A_SERVER = (
    "script, link, form, nav, dialog, .top, .skip, #offline, .heading .actions, .live-only"
)


def _data_url(script: bytes) -> str:
    return f"data:text/javascript;base64,{b64encode(script).decode()}"


@cache
def _modules() -> dict[str, str]:
    """Returns an import map of `_SCRIPTS` and every module that they import, as data URLs."""
    modules, waiting = {}, [STATIC / name for name in _SCRIPTS]

    def name(path: Path) -> str:
        waiting.append(path := path.resolve())
        return path.relative_to(STATIC.resolve()).as_posix()

    for path in waiting:
        if (key := path.resolve().relative_to(STATIC.resolve()).as_posix()) not in modules:
            source, folder = path.read_text("utf-8"), path.parent
            source = _IMPORT.sub(lambda match, folder=folder: name(folder / match[0]), source)  # type: ignore[misc]
            modules[key] = _data_url(source.encode())
    return modules


def standalone(html: bytes) -> str:
    """Returns the page with its styles and scripts inlined, and its links and forms removed."""
    page = BeautifulSoup(html, "html.parser")
    for element in page.select(_NEEDS_A_SERVER):
        element.decompose()
    for link in page.select("a"):
        link.name = "span"
        del link["href"]
    scripts: list[tuple[dict[str, str], str]] = [
        ({"src": _data_url((STATIC / "theme.js").read_bytes())}, ""),
        ({"type": "importmap"}, json.dumps({"imports": _modules()})),
        ({"type": "module"}, "".join(f'import "{name}";' for name in _SCRIPTS)),
    ]
    if any(
        {"series", "maps"} & json.loads(str(f["data-figure"])).keys()
        for f in page.select("lab-figure")
    ):
        scripts.append(({"src": _data_url(PLOTLY.read_bytes())}, ""))
    [head] = page.select("head")
    head.append(page.new_tag("style", string=(STATIC / "style.css").read_text("utf-8")))
    head.extend([page.new_tag("script", attrs=dict(attrs), string=text) for attrs, text in scripts])
    return str(page)
