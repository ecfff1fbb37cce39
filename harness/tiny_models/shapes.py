"""Folders with a real model's shape and no weights, for vLLM's `load_format=dummy`.

They need no download. The tiny ones keep their family's kinds of layer and sizes of
head, since those choose the kernels.
"""

import json
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from harness.tiny_models.models import (
    GEMMA_MARKERS,
    GEMMA_OTHERS,
    QWEN_MARKERS,
    TEMPLATES,
)

FIRST_WORD = 256
"""The tokens before it are bytes. The markers come last, after the words."""
CONTEXT = 4096
TINY_VOCABULARY = 2048


class Chat(NamedTuple):
    template: str
    end: str
    markers: list


_QWEN = Chat("qwen3", "<|im_end|>", ["<|im_start|>", *QWEN_MARKERS])
_GEMMA = Chat("gemma4", "<turn|>", GEMMA_MARKERS + GEMMA_OTHERS)
_HARMONY_MARKERS = ["start", "end", "message", "channel", "constrain", "call"]
_HARMONY = Chat("own-harmony", "<|return|>", [f"<|{x}|>" for x in _HARMONY_MARKERS])
_TINY = {"vocab_size": TINY_VOCABULARY, "hidden_size": 256, "intermediate_size": 256}


def _llama(vocabulary, hidden, inner, layers, heads, shared_heads):
    # Dummy weights are uniform within 0.001, which would make every token as likely.
    # Scaled, the logits have a deviation of 4.5, and a few tokens hold most mass.
    deviation = hidden**0.5 * 0.001 / 3**0.5
    return {
        # It has Llama's layers, and for it vLLM reads `logit_scale`.
        "architectures": ["MistralForCausalLM"],
        "model_type": "mistral",
        "sliding_window": None,
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": shared_heads,
        "rms_norm_eps": 1e-12,
        "logit_scale": 4.5 / deviation,
    }


_QWEN3_5 = _TINY | {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "mtp_num_hidden_layers": 1,
}
_GEMMA4 = _TINY | {
    "architectures": ["Gemma4ForCausalLM"],
    "model_type": "gemma4_text",
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}
_GPT_OSS = _TINY | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "num_local_experts": 8,
}
SHAPES = {
    # Llama 3.1 8B's layers, with Qwen3's larger vocabulary.
    "8b": (_llama(151_936, 4096, 14_336, 32, 32, 8), _QWEN),
    "tiny": (_llama(TINY_VOCABULARY, 128, 128, 1, 2, 1), _QWEN),
    "qwen3.5": (_QWEN3_5, _QWEN._replace(template="qwen3_5")),
    "gemma4": (_GEMMA4, _GEMMA),
    "gpt-oss": (_GPT_OSS, _HARMONY),
}


def write(name, folder):
    config, chat = SHAPES[name]
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _tokenizer(config["vocab_size"], chat)
    tokenizer.save(str(folder / "tokenizer.json"))
    template = (TEMPLATES / f"{chat.template}.jinja").read_text()
    (folder / "chat_template.jinja").write_text(template)
    common = {
        "dtype": "bfloat16",
        "max_position_embeddings": CONTEXT,
        "eos_token_id": tokenizer.token_to_id(chat.end),
    }
    (folder / "config.json").write_text(json.dumps(config | common))
    loading = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": chat.end}
    (folder / "tokenizer_config.json").write_text(json.dumps(loading))
    return folder


def _tokenizer(size, chat):
    markers = list(dict.fromkeys([chat.end, *chat.markers]))
    words = [f"Ġw{number}" for number in range(FIRST_WORD, size - len(markers))]
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + words
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(markers)
    return tokenizer
