"""A request's body, and the warnings about the keys in it that nothing reads."""

import difflib
import re
from collections.abc import Iterator, Set
from functools import cached_property
from typing import ClassVar

from pydantic import Field, SkipValidation

from drystream.errors import show
from drystream.gateway.dialects.fields.base import Fields, Lack, UnreadKey
from drystream.gateway.output.warning import ReplyWarning, no_effect

_MOST_UNKNOWN_KEYS = 20
_LONGEST_COMPARED_NAME = 48
_NO_SUCH_FIELD = "this route has no such field"
_EMPTY: tuple[object, ...] = ("", [], {})
ABOUT_MODEL = (
    "A name from /v1/models; absent is the first. "
    "A server with one model and no adapters ignores it."
)


class BodyFields(Fields):
    """Declares `model` for the API's description. `read_body` is what reads it."""

    takes_images: ClassVar[bool] = False

    model: SkipValidation[str | None] = Field(None, description=ABOUT_MODEL)

    @property
    def image_characters(self) -> int:
        """How much of the body its images take."""
        return 0

    @cached_property
    def key_warnings(self) -> list[ReplyWarning]:
        return list(_unread_warnings(self))


def _unread_warnings(body: Fields) -> Iterator[ReplyWarning]:
    """A key that is in every message is named once, and the list has a bound."""
    named = set()
    unknown_count = 0
    for key in body.unread_keys():
        lack = key.owner.lacking.get(key.name)
        identity = (type(key.owner), key.name)
        if identity in named or _asks_for_nothing(key.value, lack):
            continue
        named.add(identity)
        if lack:
            yield no_effect("unsupported", key.path + key.name, lack.reason)
            continue
        unknown_count += 1
        if unknown_count > _MOST_UNKNOWN_KEYS:
            text = f"only the first {_MOST_UNKNOWN_KEYS} unknown fields were looked at"
            yield ReplyWarning("unknown", text)
            return
        yield no_effect("unknown", show(key.path + key.name), _why_unknown(key))


def _asks_for_nothing(value: object, lack: Lack | None) -> bool:
    """Of a key that we do not know, even `false` or 0 may ask for something."""
    if isinstance(value, float):
        value = round(value, 6)  # llama-server's defaults come back in float32
    return value in _EMPTY or (lack is not None and value in lack.idle_values)


def _why_unknown(key: UnreadKey) -> str:
    own = key.owner.own_keys(key.owner.sent)
    if isinstance(key.value, dict) and not key.path:
        nested = sorted(name for name in own if key.value.get(name) is not None)
        if nested:
            return (
                "fields are not read from inside it; "
                f"move {', '.join(nested)} to the top level"
            )
    if similar := _similar_name(key.name, own):
        return f"{_NO_SUCH_FIELD}; did you mean {key.path}{similar}?"
    return _NO_SUCH_FIELD


def _similar_name(name: str, own: Set[str]) -> str | None:
    by_folded_name = {_fold(each): each for each in sorted(own)}
    folded = _fold(name[:_LONGEST_COMPARED_NAME])
    matches = difflib.get_close_matches(folded, by_folded_name, n=1, cutoff=0.75)
    if not matches:
        return None
    return by_folded_name[matches[0]]


def _fold(name: str) -> str:
    """Gives the same text for snake case, camel case, capitals and hyphens."""
    return re.sub(r"[-_. ]", "", name).lower()
