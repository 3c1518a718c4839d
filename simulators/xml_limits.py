"""Refuses XML that would take far more time or memory to parse than its size suggests."""

import re

from simulators.kinds import UserError

MAX_XML_PARTS = 3_000_000
_MAX_NAMESPACE_LENGTH = 100
# The parser writes the namespace out in the name of every element.
_LONG_NAMESPACE = re.compile(
    rf"""\sxmlns[^=\s]*+\s*+=\s*+(["'])(?:(?!\1).){{{_MAX_NAMESPACE_LENGTH + 1}}}""", re.DOTALL
)


def refuse_costly_xml(text: str) -> None:
    if text.count("<") + text.count("=") > MAX_XML_PARTS:
        raise UserError(f"it has more tags and attributes than the limit of {MAX_XML_PARTS:,}")
    if "<!ENTITY" in text or "<!ATTLIST" in text:
        raise UserError("its XML has a document type that declares entities or attributes")
    if _LONG_NAMESPACE.search(text):
        raise UserError(f"its XML has a namespace of over {_MAX_NAMESPACE_LENGTH} characters")
