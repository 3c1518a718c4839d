"""Reads and writes the YAML of specs: version 1.2, with merge keys."""

import io
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from evaluation.specs import MAX_VALUES
from simulators.worlds import Json


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        _checked_size(node, {})
        return super().construct_document(node)


# The library keeps these from YAML 1.1. In version 1.2 they are text.
for _tag in ("timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def _checked_size(node: Node, sizes: dict[int, int]) -> int:
    """Returns the number of values with aliases expanded, and refuses repeated keys.

    The library overlooks a repeated key in a mapping that also has a merge key.
    """
    if isinstance(node, ScalarNode):
        return 1
    if id(node) not in sizes:
        children = node.value
        if isinstance(node, MappingNode):
            _refuse_repeated_keys(node)
            children = [part for pair in node.value for part in pair]
        sizes[id(node)] = 1 + sum(_checked_size(child, sizes) for child in children)
        if sizes[id(node)] > 2 * MAX_VALUES:  # keys are counted here too
            raise ValueError(f"it holds more values than the limit of {MAX_VALUES:,}")
    return sizes[id(node)]


def _refuse_repeated_keys(mapping: MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            raise MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
        if key.value in seen:
            problem = f"{key.value:.60} is given twice"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)


def read_yaml(text: str | bytes) -> Json:
    """Parses YAML. Raises the library's YAMLError, or past a limit ValueError or RecursionError."""
    yaml = YAML(typ="safe", pure=True)  # the optional parser in C knows only YAML 1.1
    yaml.Constructor = _Constructor
    with warnings.catch_warnings(action="ignore", category=YAMLWarning):
        return yaml.load(text)


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        """Quotes text such as `?a` and `:a`, which the library would leave bare and misread."""
        style = "'" if text.startswith(("?", ":")) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def write_yaml(value: Json) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.width, yaml.default_flow_style = 60, None
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(value, text)
    return text.getvalue()
