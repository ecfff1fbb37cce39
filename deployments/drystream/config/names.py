"""How settings, models and keys are named."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from drystream.core.stages import SETTINGS
from drystream.errors import show

SYNONYMS = {
    "banned_string": "banned_strings",
    "default_chat_template_kwargs": "chat_template_kwargs",
    "dry_sequence_breaker": "dry_sequence_breakers",
    "engine_arg": "engine_args",
    "n_predict": "max_tokens",
    "max_model_len": "ctx_size",
} | {flag: name for name, setting in SETTINGS.items() for flag in setting.flags}
# Each pair is one setting in two forms: a source that gives either replaces both.
SETTING_PAIRS = (
    {"dry_sequence_breakers", "dry_sequence_breaker_text"},
    {"chat_template_file", "chat_template_text"},
)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,127}")
UNSAFE_IN_FILE_NAMES = re.compile(r"[^A-Za-z0-9._-]")


def canonical(typed: object) -> str:
    """A setting's main spelling."""
    key = str(typed).strip().lower().replace("-", "_")
    return SYNONYMS.get(key, key)


def displaced_by(keys: set[str]) -> set[str]:
    """The settings of a lower source that are void once a higher one sets `keys`."""
    displaced: set[str] = set()
    for pair in SETTING_PAIRS:
        if pair & keys:
            displaced |= pair
    return displaced


def check_name(typed: object) -> str:
    """A name goes into replies, logs, metrics and the names of Serve's applications."""
    if not isinstance(typed, str):
        raise ValueError(
            f"a name is a string, but YAML read {show(typed)}; put it in quotes"
        )
    if not _NAME.fullmatch(typed):
        raise ValueError(
            f"the name {show(typed)} must be a letter or digit, "
            "then up to 127 of those or of ._:/@+-"
        )
    return typed


Name = Annotated[str, BeforeValidator(check_name)]


def application_name(gateway_application: str, model: str) -> str:
    """Serve puts an application's name into the names of files."""
    safe_name = UNSAFE_IN_FILE_NAMES.sub("_", model)
    return f"{gateway_application}-{safe_name}"
