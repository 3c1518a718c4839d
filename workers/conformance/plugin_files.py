"""Imports one plugin, and checks each kind that it registers."""

import io
import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

from evaluation.plugins.loading import import_plugin, load_plugins, why_import_failed
from evaluation.plugins.world_keys import world_key
from evaluation.registry import plugin_kinds
from simulators.kinds import UserError
from simulators.worlds import World
from store.settings import Settings
from workers.conformance.kinds import findings
from workers.conformance.trials import Finding, with_defaults

_DIFFERS_BETWEEN_PROCESSES = (
    "It is not deterministic: another process draws other items from it, so a worker would refuse "
    "its runs. Sort a set before you list it, and use neither hash() of a text nor a random value "
    "that is drawn at import."
)


def check(name: str, settings: Settings, say: Callable[[str], None]) -> bool:
    """Says what it finds as it goes, and returns whether the plugin is free of faults."""
    known = plugin_kinds()
    try:
        import_plugin(name)
    except (Exception, SystemExit) as error:
        say(f"FAILED  {name} cannot be imported: {why_import_failed(error)}")
        return False
    if not (kinds := [kind for kind in plugin_kinds() if kind not in known]):
        say(f"FAILED  {name} registers nothing. Put @worldlab.register above each class.")
        return False
    load_plugins(settings.plugins)  # its models and diagnostics may be made for their worlds
    passed = True
    other_keys: dict[str, str] | None = None
    for kind in kinds:
        try:
            instance = with_defaults(kind)
            results = findings(instance, settings)
        except UserError as error:
            results = [Finding(str(error))]
        has_fault = any(finding.is_fault for finding in results)
        if not has_fault and isinstance(instance, World):
            other_keys = other_keys or _keys_in_another_process(name)
            if has_fault := other_keys.get(kind.key()) != world_key(instance):
                results.append(Finding(_DIFFERS_BETWEEN_PROCESSES))
        say(f"{'FAILED' if has_fault else 'ok':8}{kind.key()}")
        for finding in results:
            say(textwrap.indent("Note: " * (not finding.is_fault) + finding.text, " " * 8))
        passed &= not has_fault
    return passed


def _keys_in_another_process(name: str) -> dict[str, str]:
    """Returns the plugin's keys as computed by a process with another hash seed.

    They differ if the plugin depends on the order of a set of strings.
    """
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, name],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        stdout=subprocess.PIPE,
        check=True,
    )
    keys: dict[str, str] = json.loads(child.stdout.splitlines()[-1])
    return keys


def world_keys() -> dict[str, str]:
    """Returns the key of each registered plugin world, with its default parameters."""
    keys = {}
    for kind in plugin_kinds():
        with suppress(Exception):  # the world's own checks have reported this
            if isinstance(world := with_defaults(kind), World):
                keys[kind.key()] = world_key(world)
    return keys


if __name__ == "__main__":
    with redirect_stdout(io.StringIO()):
        import_plugin(sys.argv[1])
        keys_as_json = json.dumps(world_keys())
    print(f"\n{keys_as_json}")
