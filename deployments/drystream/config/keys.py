"""Named API keys.

No message here quotes a digest, since a key may have been pasted in its place.
"""

import hashlib
import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from drystream.config.names import canonical
from drystream.core.sampling import Positive, Priority

DIGEST_PATTERN = "[0-9a-f]{64}"


def key_digest(api_key: str) -> str:
    encoded = api_key.strip().encode(errors="replace")
    return hashlib.sha256(encoded).hexdigest()


def _model_names(typed: object) -> object:
    if not isinstance(typed, str):
        return typed
    names = [name.strip() for name in typed.split(",")]
    return [name for name in names if name]


_ModelNames = Annotated[
    list[str] | None, BeforeValidator(_model_names, str | list[str] | None)
]


class NamedKey(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    sha256: str
    models: _ModelNames = Field(
        None,
        description="The models and adapters that it may use. Unset is all of them.",
    )
    priority: Priority = Field(
        0, description="The soonest that its requests may ask for. Lower is sooner."
    )
    max_ongoing_requests: Positive | None = Field(
        None, description="Its choices in flight, at all gateways together."
    )
    requests_per_minute: Positive | None = Field(
        None, description="Its requests for text, at all gateways together."
    )
    tokens_per_minute: Positive | None = Field(
        None, description="The tokens of its prompts and replies, likewise."
    )

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed
        settings = {canonical(key): value for key, value in typed.items()}
        # A list that lost its last line must not allow every model.
        if "models" in settings and settings["models"] is None:
            settings["models"] = []
        return settings

    @field_validator("sha256", mode="before")
    @classmethod
    def _is_a_digest(cls, typed: object) -> str:
        digest = str(typed).strip().lower()
        digest = digest.removesuffix("-").strip()  # sha256sum ends with a dash
        if not re.fullmatch(DIGEST_PATTERN, digest):
            raise ValueError(
                "it must be the key's digest, "
                'which printf %s "$KEY" | sha256sum prints'
            )
        return digest

    @property
    def has_limits(self) -> bool:
        rates = (self.requests_per_minute, self.tokens_per_minute)
        return bool(self.max_ongoing_requests) or any(rates)

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models


def check_distinct(keys: dict[str, NamedKey] | None) -> dict[str, NamedKey] | None:
    owners: dict[str, str] = {}
    for name, key in (keys or {}).items():
        if key.sha256 in owners:
            raise ValueError(f"{name} has the same digest as {owners[key.sha256]}")
        owners[key.sha256] = name
    return keys
