"""A hook for Schemathesis.

Left alone, one of its requests can ask for 64 replies that each fill the context.
"""

import schemathesis

from drystream.gateway.dialects.fields.synonyms import SYNONYMS

_LENGTH_FIELDS = ("max_tokens", *SYNONYMS["max_tokens"])
_MOST_TOKENS = 8


def _allows_a_long_reply(value):
    return value is None or (
        type(value) in (int, float) and (value == -1 or _MOST_TOKENS < value < 2**31)
    )


@schemathesis.hook
def map_body(context, body):
    if isinstance(body, dict) and all(
        _allows_a_long_reply(body.get(field)) for field in _LENGTH_FIELDS
    ):
        return {
            key: value for key, value in body.items() if key not in _LENGTH_FIELDS
        } | {"max_tokens": _MOST_TOKENS}
    return body
