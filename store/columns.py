"""Column types that accept whatever a model writes, and the database's clock."""

import json
import math
import re
from typing import Any

from pydantic_core import to_json
from sqlalchemy import JSON, Double, Text, TypeDecorator
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean(value: Any) -> Any:
    """Returns the value with everything replaced that a database would refuse.

    Postgres refuses NaN in JSON and NUL in text, and both databases refuse lone surrogates.
    """
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {clean(key): clean(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [clean(entry) for entry in value]
    return value


def json_text(value: Any) -> str:
    """Returns the cleaned value as JSON. It is every engine's serialiser of JSON columns."""
    try:  # cleaning takes longer than writing, and is rarely needed
        if b"\\u0000" not in (text := to_json(value, inf_nan_mode="null")):
            return text.decode()
    except ValueError:  # such as for a lone surrogate
        pass
    return json.dumps(clean(value))


class _Cleaned(TypeDecorator[Any]):
    def process_bind_param(self, value: Any, dialect: object) -> Any:
        return clean(value)


class CleanText(_Cleaned):
    impl = Text
    cache_ok = True


class CleanJson(TypeDecorator[Any]):
    """JSON, which `json_text` cleans as it writes it."""

    impl = JSON
    cache_ok = True


class CleanFloat(_Cleaned):
    impl = Double
    cache_ok = True


class Now(FunctionElement[float]):
    """The current Unix time on the database's clock, which is the only clock all hosts share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: object, **__: object) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(*_: object, **__: object) -> str:
    return "date_part('epoch', clock_timestamp())"
