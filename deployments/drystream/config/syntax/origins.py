"""How an operator types the origins that browsers may call from."""

import re

from drystream.errors import show

_SCHEME = r"[a-z][a-z0-9+.-]*"
_HOST = r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?|\[[0-9a-f:]+\]"
_ORIGIN = re.compile(rf"\*|{_SCHEME}://({_HOST})(:\d{{1,5}})?")
_WITH_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


def read_origins(value: object) -> object:
    """Takes one string or a list, and splits each string at its commas."""
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list):
        return value
    origins = []
    for entry in value:
        for part in str(entry).split(","):
            typed = part.strip()
            if typed:
                origins.append(_as_browsers_send_it(typed))
    return origins


def _as_browsers_send_it(typed: str) -> str:
    """Browsers use lower case, with no final slash and no default port."""
    origin = typed.lower().removesuffix("/")
    origin = _WITH_DEFAULT_PORT.sub(r"\1\2", origin)
    if not _ORIGIN.fullmatch(origin):
        raise ValueError(
            f"{show(typed)} is not an origin: write scheme://host[:port], or * for any"
        )
    return origin
