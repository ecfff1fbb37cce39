"""Every exception that drystream raises on purpose.

DrystreamError
├── ConfigError           the server cannot start with these settings
├── RequestError          the request is at fault (4xx)
│   └── LongPromptError   its prompt does not fit
└── ServerError           the server is (5xx)
    └── UnavailableError  and trying again later may work (429, 503)
        └── FailedStartError  once its operator has mended a model
"""

import json
import re
from collections.abc import Sequence

OVERLOADED = 429
_LONGEST_SHOWN_VALUE = 80
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_RAISED = re.compile(r"\b(?:\w+\.)*(\w+(?:Error|Exception)): (.+)")


class DrystreamError(Exception):
    """`status` is the HTTP status that reports it."""

    status = 500


class ConfigError(DrystreamError):
    pass


class RequestError(DrystreamError):
    """`field` is the request field at fault, where there is one."""

    def __init__(
        self, message: str, field: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.field = field
        self.status = status


class LongPromptError(RequestError):
    """The prompt does not fit.

    Each dialect words this in its own way, which tells its clients to shorten their
    history.
    """

    def __init__(
        self,
        message: str,
        field: str,
        prompt_tokens: int,
        allowed_tokens: int,
        context_size: int,
    ) -> None:
        super().__init__(message, field)
        self.prompt_tokens = prompt_tokens
        """A lower bound, if the prompt was too long to read to its end."""
        self.allowed_tokens = allowed_tokens
        self.context_size = context_size

    def __reduce__(self) -> tuple[type["LongPromptError"], tuple[object, ...]]:
        sizes = (self.prompt_tokens, self.allowed_tokens, self.context_size)
        return type(self), (str(self), self.field, *sizes)


class ServerError(DrystreamError):
    pass


class UnavailableError(ServerError):
    """`retry_after` is in seconds."""

    def __init__(self, message: str, retry_after: int = 5, status: int = 503) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.status = status


class FailedStartError(UnavailableError):
    """Serve has given up on a deployment, so waiting for a replica is no use."""


def refuse(field: str, cause: object) -> RequestError:
    return RequestError(f"{field}: {cause}", field)


def show(value: object) -> str:
    """A user's value, short and on one line, for an error message or a log."""
    if isinstance(value, str | list):
        value = value[:_LONGEST_SHOWN_VALUE]
    text = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    shown = "".join(map(_printable, text[:_LONGEST_SHOWN_VALUE]))
    if len(text) > _LONGEST_SHOWN_VALUE:
        shown += "…"
    return shown


def _printable(character: str) -> str:
    if character.isprintable():
        return character
    return json.dumps(character)[1:-1]


def raised_errors(text: str) -> list[str]:
    """The messages of the exceptions in some tracebacks, in order."""
    plain_text = _COLOURS.sub("", text)
    messages = []
    for kind, message in _RAISED.findall(plain_text):
        if kind == "ConfigError":
            messages.append(message.strip())
        else:
            messages.append(f"{kind}: {message.strip()}")
    return messages


def field_path(location: Sequence[int | str]) -> str:
    """Pydantic's location of an error, as a user would write it."""
    path = ""
    for step in location:
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += f".{step}"
    return path.lstrip(".")
