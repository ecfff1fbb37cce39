"""Makes a `tokenizer.json` for a model that is published with none.

It runs as a process of its own, `python tokenizer_conversion.py SOURCE TARGET`, and
uses transformers' converters. They read only data, and run none of the model's code.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

TEKKEN = "tekken.json"
TIKTOKEN = "tiktoken.model"

# A tiktoken file does not say how a text is cut into words. Kimi's is cut by this.
_KIMI_MODULES = ("tokenization_kimi", "tokenization_moonshot")
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI_WORDS = (
    r"[\p{Han}]+"
    rf"|{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _from_tekken(source: Path, target: Path) -> dict[str, Any]:
    from tokenizers.processors import TemplateProcessing
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    converted = convert_tekken_tokenizer(str(source / TEKKEN))
    tokenizer = converted.backend_tokenizer
    # Mistral's own tokenizer begins every text so.
    begin = (converted.bos_token, converted.bos_token_id)
    tokenizer.post_processor = TemplateProcessing(
        f"{begin[0]} $A", special_tokens=[begin]
    )
    tokenizer.save(str(target / "tokenizer.json"))
    return {"chat_template": converted.chat_template, **converted.special_tokens_map}


def _from_tiktoken(source: Path, target: Path, config: dict[str, Any]) -> None:
    from transformers.convert_slow_tokenizer import TikTokenConverter

    code = json.dumps(config.get("auto_map", _KIMI_MODULES))
    if not any(module in code for module in _KIMI_MODULES):
        sys.exit(
            f"only the model's own code says how it cuts a text into words: {code}"
        )
    # It would keep a copy under the file's path, and miss a later change.
    os.environ["TIKTOKEN_CACHE_DIR"] = ""
    file = str(source / TIKTOKEN)
    tokenizer = TikTokenConverter(file, pattern=KIMI_WORDS).converted()
    # The declared tokens have gaps between their IDs.
    declared = config.get("added_tokens_decoder", {})
    last = max(map(int, declared), default=0)
    for number in range(tokenizer.get_vocab_size(), last + 1):
        token = declared.get(str(number), {"content": f"<|reserved_token_{number}|>"})
        is_special = token.get("special", True)
        add = tokenizer.add_special_tokens if is_special else tokenizer.add_tokens
        add([token["content"]])
    tokenizer.save(str(target / "tokenizer.json"))


def _convert(source: Path, target: Path) -> None:
    file = source / "tokenizer_config.json"
    config = json.loads(file.read_bytes()) if file.exists() else {}
    if (source / TEKKEN).exists():
        config = _from_tekken(source, target) | config
    else:
        _from_tiktoken(source, target, config)
    config.pop("auto_map", None)
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (target / file.name).write_text(json.dumps(config))


if __name__ == "__main__":
    # Left alone, transformers would import torch, which costs five seconds and 600 MB.
    sys.modules["torch"] = None  # type: ignore[assignment]
    _convert(*map(Path, sys.argv[1:]))
