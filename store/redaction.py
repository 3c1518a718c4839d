"""Keeps the operator's secrets out of whatever is stored or logged."""

import logging
import os
import re
import traceback
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from store.settings import Settings

_SECRET_VARIABLE = re.compile(r"TOKEN$|SECRET|PASSWORD|_KEY$")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:(?=[^@\s]+@)|[?&]password=)([^@&\s]+)")
_WORLDLAB_TOKEN = re.compile(r"\bwl_[\w-]{20,}")
_SHORTEST_SECRET = 8  # a shorter one could be any word of a message


def redact(text: str, settings: Settings) -> str:
    """Returns the text with passwords, API keys and tokens replaced by `***`."""
    urls = f"{settings.database_url} {settings.broker_url}"
    passwords = [match[2] for match in _URL_PASSWORD.finditer(urls)]
    variables = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    keys = [endpoint.api_key.get_secret_value() for endpoint in settings.endpoints.values()]
    queries = (urlsplit(endpoint.url).query for endpoint in settings.endpoints.values())
    keys += [value for query in queries for _, value in parse_qsl(query)]
    for secret in (*passwords, *map(unquote, passwords), *variables, *keys):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _WORLDLAB_TOKEN.sub("***", re.sub(r"(://[^/:@\s]*:)[^@/\s]+@", r"\1***@", text))


def redact_logs(settings: Settings) -> None:
    """Redacts every log record as it is created, since Celery and uvicorn add their handlers."""

    def make_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = logging.LogRecord(*arguments, **options)
        message = record.getMessage()
        if (cleaned := redact(message, settings)) != message:
            record.msg, record.args = cleaned, ()
        if record.exc_info:
            lines = traceback.format_exception(*record.exc_info)
            record.exc_text, record.exc_info = redact("".join(lines).rstrip(), settings), None
        return record

    logging.setLogRecordFactory(make_record)
