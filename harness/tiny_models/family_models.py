"""A tiny model for each release.

It has SmolLM2's vocabulary, with that release's control tokens and template.
"""

from dataclasses import dataclass, replace

from tokenizers import AddedToken

from harness.data import shared
from harness.tiny_models.models import (
    GEMMA_MARKERS,
    GEMMA_OTHERS,
    QWEN_MARKERS,
    TEMPLATES,
    TinyModel,
    smol_tokenizer,
)


@dataclass(frozen=True)
class Release:
    template: str
    begin: str | None
    ends: list[str]
    """The first is the template's `eos_token`, and the last ends an ordinary turn.

    They may be the same.
    """
    special: list[str]
    ordinary: list[str]
    """Added tokens that the tokenizer does not call special."""
    own_template: bool = False
    """It is in `templates`, so the model builds without `../shared`."""


_GEMMA = Release(
    template="gemma4-31b",
    begin="<bos>",
    ends=["<eos>", "<turn|>"],
    special=GEMMA_MARKERS + GEMMA_OTHERS,
    ordinary=[],
)
_QWEN = Release(
    template="qwen3", begin=None, ends=["<|im_end|>"], special=[], ordinary=QWEN_MARKERS
)
_HARMONY = Release(
    template="gpt-oss",
    begin="<|startoftext|>",
    ends=["<|return|>", "<|endoftext|>", "<|call|>", "<|return|>"],
    special=["<|constrain|>", "<|channel|>", "<|start|>", "<|end|>", "<|message|>"],
    ordinary=[],
)
_LLAMA = Release(
    template="llama3.1",
    begin="<|begin_of_text|>",
    ends=["<|eot_id|>", "<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"],
    special=["<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"],
    ordinary=[],
)
_NEMO = Release(
    template="mistral-nemo",
    begin="<s>",
    ends=["</s>"],
    special=[
        "[INST]",
        "[/INST]",
        "[AVAILABLE_TOOLS]",
        "[/AVAILABLE_TOOLS]",
        "[TOOL_RESULTS]",
        "[/TOOL_RESULTS]",
        "[TOOL_CALLS]",
    ],
    ordinary=[],
)
_SMALL_TOKENS = [
    *_NEMO.special,
    "[IMG]",
    "[SYSTEM_PROMPT]",
    "[/SYSTEM_PROMPT]",
    "[TOOL_CONTENT]",
    "[ARGS]",
    "[CALL_ID]",
]
_MINISTRAL = replace(
    _NEMO, template="ministral3", special=[*_SMALL_TOKENS, "[THINK]", "[/THINK]"]
)
_GLM = Release(
    template="glm4.6",
    begin=None,
    ends=["<|endoftext|>", "<|observation|>", "<|user|>"],
    special=["[gMASK]", "<sop>", "<|system|>", "<|assistant|>", "/nothink"],
    ordinary=[*QWEN_MARKERS, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
)
_DEEPSEEK_TOKENS = ["<｜User｜>", "<｜Assistant｜>", "<think>", "</think>"]
_DEEPSEEK_CALL_TOKENS = [
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    "<｜tool▁call▁begin｜>",
    "<｜tool▁call▁end｜>",
    "<｜tool▁outputs▁begin｜>",
    "<｜tool▁outputs▁end｜>",
    "<｜tool▁output▁begin｜>",
    "<｜tool▁output▁end｜>",
    "<｜tool▁sep｜>",
]
_DEEPSEEK = Release(
    template="deepseek-v4",
    begin="<｜begin▁of▁sentence｜>",
    ends=["<｜end▁of▁sentence｜>"],
    special=[],
    ordinary=[*_DEEPSEEK_TOKENS, "｜DSML｜"],
)


def _own(template, like, **changes):
    return replace(like, template=template, own_template=True, **changes)


MODELS = {
    "gemma4": _GEMMA,
    "gemma4-e2b": replace(_GEMMA, template="gemma4-e2b"),
    "qwen3": _QWEN,
    "qwen3.5": replace(_QWEN, template="qwen3_5_think"),
    "gpt-oss": _HARMONY,
    "llama3.1": _LLAMA,
    "ministral3": _MINISTRAL,
    "mistral-nemo": _NEMO,
    "glm4.6": _GLM,
    "deepseek-v4": _DEEPSEEK,
    "mistral-small3.2": _own("mistral-small3.2", _NEMO, special=_SMALL_TOKENS),
    "glm4.7": _own("glm4.7", _GLM),
    # V3.2's vocabulary keeps the call tokens of V3.1, although its template has no use
    # for them.
    "deepseek-v3.2": _own(
        "deepseek-v3.2", _DEEPSEEK, ordinary=_DEEPSEEK.ordinary + _DEEPSEEK_CALL_TOKENS
    ),
    "deepseek-v3.1": _own(
        "deepseek-v3.1", _DEEPSEEK, ordinary=_DEEPSEEK_TOKENS + _DEEPSEEK_CALL_TOKENS
    ),
    "deepseek-r1": _own(
        "deepseek-r1", _DEEPSEEK, ordinary=_DEEPSEEK_TOKENS + _DEEPSEEK_CALL_TOKENS
    ),
    "own-harmony": _own("own-harmony", _HARMONY),
    "own-llama3": _own("own-llama3", _LLAMA),
    "own-mistral": _own("own-mistral", _MINISTRAL),
}


def tokenizer_of(name):
    release = MODELS[name]
    tokenizer = smol_tokenizer()
    special = [release.begin, *release.ends, *release.special]
    tokenizer.add_special_tokens([token for token in dict.fromkeys(special) if token])
    tokenizer.add_tokens(
        [
            AddedToken(token, special=False, normalized=False)
            for token in release.ordinary
        ]
    )
    return tokenizer


def template_of(name):
    release = MODELS[name]
    if release.own_template:
        return (TEMPLATES / f"{release.template}.jinja").read_text()
    return shared(f"templates/{release.template}.jinja").read_text()


def build(name, folder, template=None, context=4096):
    """`template` is a text that takes the place of the release's own."""
    release = MODELS[name]
    if template is None:
        template = template_of(name)
    return TinyModel(
        folder, tokenizer_of(name), template, release.begin, release.ends, context
    )
