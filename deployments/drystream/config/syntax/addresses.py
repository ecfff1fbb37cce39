"""How an operator types the origins of browsers, the hosts of images, and names."""

import json
import re
from collections.abc import Callable

from drystream.errors import show

_SCHEME = r"[a-z][a-z0-9+.-]*"
_HOST = r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?|\[[0-9a-f:]+\]"
_PORT = r"(:\d{1,5})?"
_ORIGIN = re.compile(rf"\*|{_SCHEME}://({_HOST}){_PORT}")
_HOST_PATTERN = re.compile(rf"(\*\.)?({_HOST}){_PORT}")
START_OF_STRING_ARRAY = re.compile(r'\s*\[\s*["\]]')
_WITH_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


def read_origins(value: object) -> object:
    return _read_each(value, _as_browsers_send_it)


def read_names(value: object) -> object:
    return _read_each(value, str)


def read_hosts(value: object) -> object:
    return _read_each(value, _as_host_pattern)


def _read_each(value: object, read: Callable[[str], str]) -> object:
    """Takes one string or a list, where each string is comma-separated or JSON."""
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list):
        return value
    parts = [part.strip() for entry in value for part in _split(str(entry))]
    return [read(part) for part in parts if part]


def _split(text: str) -> list[str]:
    if START_OF_STRING_ARRAY.match(text):
        return list(map(str, json.loads(text)))
    return text.split(",")


def _as_browsers_send_it(typed: str) -> str:
    """Browsers use lower case, with no final slash and no default port."""
    origin = typed.lower().removesuffix("/")
    origin = _WITH_DEFAULT_PORT.sub(r"\1\2", origin)
    if not _ORIGIN.fullmatch(origin):
        raise ValueError(
            f"{show(typed)} is not an origin: write scheme://host[:port], or * for any"
        )
    return origin


def _as_host_pattern(typed: str) -> str:
    """A host is often pasted from a link."""
    host = re.sub(r"^https?://|/$", "", typed.lower())
    if not _HOST_PATTERN.fullmatch(host):
        raise ValueError(
            f"{show(typed)} is not a host: write host[:port] or *.domain, with no path"
        )
    return host
