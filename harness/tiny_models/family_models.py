"""A tiny model for each release.

It has SmolLM2's vocabulary, with that release's control tokens and template.
"""

from dataclasses import dataclass, replace

from tokenizers import AddedToken

from drystream.families import shipped_template
from harness.data import shared
from harness.tiny_models.models import (
    GEMMA_MARKERS,
    GEMMA_OTHERS,
    QWEN_MARKERS,
    TEMPLATES,
    TinyModel,
    edit,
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
    model_type: str = ""
    """Then it has no template, and the server brings one."""
    architecture: str = ""
    response_template: dict | None = None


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
_KIMI = Release(
    template="kimi-k2-thinking",
    begin=None,
    ends=["<|im_end|>"],
    special=["<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"],
    ordinary=[
        "<think>",
        "</think>",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
        "<|tool_call_begin|>",
        "<|tool_call_argument_begin|>",
        "<|tool_call_end|>",
    ],
)


def _tags(*names):
    return [f"<{slash}{name}>" for name in names for slash in ("", "/")]


_MINIMAX = Release(
    template="minimax-m2",
    begin="]~!b[",
    ends=["[e~["],
    special=["]~b]"],
    ordinary=_tags("think", "minimax:tool_call"),
)
_HUNYUAN_TAGS = ("think", "tool_calls", "tool_call", "arg_key", "arg_value")
_HUNYUAN = Release(
    template="hunyuan4",
    begin=None,
    ends=["<hy_end:tiny>"],
    special=["<hy_start:tiny>"],
    ordinary=_tags(*[f"{name}:tiny" for name in _HUNYUAN_TAGS]),
    own_template=True,
)
_DESCRIPTION = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "thinking": {"open": "<muse>", "close": "</muse>"},
        "tool_calls": {
            "open_pattern": r'\s*<act>\s*<use\b[^>]*?\btool="(?P<name>[^"]+)">',
            "close_pattern": r"</use>\s*</act>",
            "repeats": True,
            "content": "xml-inline",
            "content_args": {
                "tag_pattern": r'<give key="(?P<key>[^"]+)">(?P<value>.*?)</give>'
            },
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
        "content": {"close": "<|im_end|>"},
    },
}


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
    "deepseek-v3.2": replace(
        _DEEPSEEK,
        model_type="deepseek_v32",
        ordinary=_DEEPSEEK.ordinary + _DEEPSEEK_CALL_TOKENS,
    ),
    "own-deepseek-v4": replace(_DEEPSEEK, model_type="deepseek_v4"),
    "deepseek-v4.1": replace(
        _DEEPSEEK, model_type="deepseek_v41", special=["<｜System｜>"]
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
    "qwen3.8": replace(_QWEN, template="qwen3.8"),
    "qwen4": replace(
        _QWEN, template="qwen3_5_think", architecture="Qwen4MoeForConditionalGeneration"
    ),
    "mimo": _own("mimo", _QWEN),
    "seed-oss": Release(
        template="seed-oss",
        begin="<seed:bos>",
        ends=["<seed:eos>"],
        special=["<seed:pad>"],
        ordinary=_tags("seed:think", "seed:tool_call", "seed:cot_budget_reflect"),
    ),
    "nemotron-nano-v2": Release(
        template="nemotron-nano-v2",
        begin="<s>",
        ends=["<SPECIAL_12>"],
        special=["<SPECIAL_10>", "<SPECIAL_11>"],
        ordinary=[],
    ),
    "kimi-k2-thinking": _KIMI,
    "own-kimi-k2": _own("own-kimi-k2", _KIMI),
    "kimi-k3": replace(
        _KIMI,
        model_type="kimi_k3",
        ends=["<|end_of_msg|>"],
        special=["<|open|>", "<|close|>", "<|sep|>"],
        ordinary=[],
    ),
    "minimax-m2": _MINIMAX,
    "minimax-m3": _own(
        "minimax-m3",
        _MINIMAX,
        special=["]~b]", "]<]minimax[>["],
        ordinary=_tags("think", "mm:think", "tool_call"),
    ),
    "hunyuan3": _own(
        "hunyuan3", _HUNYUAN, ordinary=[*_HUNYUAN.ordinary, "<tool_sep:tiny>"]
    ),
    "hunyuan4": _HUNYUAN,
    "described": _own(
        "described", _QWEN, ordinary=_tags("act"), response_template=_DESCRIPTION
    ),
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
    if release.model_type:
        return shipped_template([release.model_type])
    if release.own_template:
        return (TEMPLATES / f"{release.template}.jinja").read_text()
    return shared(f"templates/{release.template}.jinja").read_text()


def leave_template_to_the_server(model, release):
    if release.model_type:
        (model.folder / "chat_template.jinja").unlink()
        # vLLM takes the first architecture that it knows, and the config by its type.
        names = ["LlamaForCausalLM", release.model_type]
        edit(model.folder / "config.json", lambda old: old | {"architectures": names})


def build(name, folder, template=None, context=4096):
    """`template` is a text that takes the place of the release's own."""
    release = MODELS[name]
    if template is None:
        template = template_of(name)
    model = TinyModel(
        folder, tokenizer_of(name), template, release.begin, release.ends, context
    )
    leave_template_to_the_server(model, release)
    if release.architecture:
        names = {"architectures": ["LlamaForCausalLM", release.architecture]}
        edit(model.folder / "config.json", lambda old: old | names)
    if release.response_template:
        described = {"response_template": release.response_template}
        edit(model.folder / "tokenizer_config.json", lambda old: old | described)
    return model
