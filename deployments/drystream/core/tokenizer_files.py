"""A model's tokenizer, and each token's exact bytes.

The resolver and the engine's grammars both read them here, so they cannot disagree.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from drystream.core import tokenizer_conversion
from drystream.core.hub import fetch, read_json
from drystream.core.messages import Json
from drystream.errors import ConfigError

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_CONVERTIBLE = [tokenizer_conversion.TEKKEN, tokenizer_conversion.TIKTOKEN]
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "▁"


class TokenizerFolder(NamedTuple):
    path: Path
    """It has a `tokenizer.json`."""
    is_converted: bool


def fetch_tokenizer(name: str, revision: str | None) -> TokenizerFolder:
    folder = fetch("tokenizer", name, revision, TOKENIZER_FILES)
    if (folder / "tokenizer.json").exists():
        return TokenizerFolder(folder, is_converted=False)
    folder = fetch("tokenizer", name, revision, _CONVERTIBLE)
    if not any((folder / file).exists() for file in _CONVERTIBLE):
        raise ConfigError(
            f"{name} has no tokenizer.json, {' or '.join(_CONVERTIBLE)}; "
            "set tokenizer to one that has"
        )
    return TokenizerFolder(Path(_converted(name, folder).name), is_converted=True)


@cache
def _converted(name: str, source: Path) -> TemporaryDirectory[str]:
    """The cache keeps the folder for as long as this process runs."""
    target = TemporaryDirectory(prefix="drystream-tokenizer-")
    program = [sys.executable, "-P", tokenizer_conversion.__file__]
    result = subprocess.run(
        [*program, source, target.name], capture_output=True, text=True
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise ConfigError(
            f"the tokenizer of {name} cannot be converted: {cause}; "
            "set tokenizer to one that has a tokenizer.json"
        )
    return target


def read_tokenizer_config(folder: Path) -> Json:
    older = read_json(folder / "special_tokens_map.json")
    return older | read_json(folder / "tokenizer_config.json")


def named_tokens(tokenizer_config: Json) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like, which templates use."""
    texts = {key: _text_of(value) for key, value in tokenizer_config.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and text}


def _text_of(token: object) -> str:
    if isinstance(token, dict):
        token = token.get("content")
    return token if isinstance(token, str) else ""


def read_tokenizer(folder: Path) -> Json:
    """`tokenizer.json`, with the tokens that transformers would add from the config."""
    specification = read_json(folder / "tokenizer.json")
    config = read_tokenizer_config(folder)
    added = {token["content"]: token for token in specification.get("added_tokens", [])}
    named = list(named_tokens(config).values())

    declared = config.get("added_tokens_decoder") or {}
    for number in sorted(declared, key=int):
        text = declared[number]["content"]
        is_new = text not in added
        added[text] = added.get(text, _new_token(text)) | declared[number]
        added[text]["special"] |= is_new and text in named

    for key in ("additional_special_tokens", "extra_special_tokens"):
        others = config.get(key) or []
        named += map(_text_of, others.values() if isinstance(others, dict) else others)
    for text in filter(None, named):
        added.setdefault(text, _new_token(text) | {"special": True})
    return specification | {"added_tokens": list(added.values())}


def _new_token(text: str) -> Json:
    """The library gives it its ID: that of its text, or else the next one."""
    return {"id": 0, "content": text} | dict.fromkeys((*TOKEN_FLAGS, "special"), False)


def build_tokenizer(specification: Json) -> Tokenizer:
    try:
        return Tokenizer.from_str(json.dumps(specification))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ConfigError(f"tokenizer.json: {error}") from None


def steps_of(stage: Any) -> Iterator[Json]:
    """A normalizer, pre-tokenizer or decoder, and all the steps nested in it."""
    if isinstance(stage, dict):
        yield stage
        for key in ("normalizers", "pretokenizers", "decoders"):
            for step in stage.get(key, []):
                yield from steps_of(step)


def spell_tokens(tokenizer: Tokenizer, specification: Json) -> list[bytes]:
    names = tokenizer.get_vocab(with_added_tokens=True)
    added = tokenizer.get_added_tokens_decoder()
    alphabet = _byte_level_alphabet()
    decoders = {step["type"] for step in steps_of(specification.get("decoder"))}
    is_byte_level = "ByteLevel" in decoders
    pieces = [b""] * (max(names.values()) + 1)
    for name, token in names.items():
        if token in added and (is_byte_level or added[token].special):
            pieces[token] = name.encode()
        elif is_byte_level:
            pieces[token] = name.translate(alphabet).encode("latin-1", "replace")
        elif "ByteFallback" in decoders and (byte := _BYTE_TOKEN.fullmatch(name)):
            pieces[token] = bytes.fromhex(byte[1])
        else:
            pieces[token] = name.replace(_SPACE_MARK, " ").encode()
    return pieces


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level vocabularies write unprintable bytes as code points from 256 on."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    unprintable = sorted(set(range(256)) - printable)
    return dict(enumerate(unprintable, start=256))
