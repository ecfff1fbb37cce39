"""Tiny models with random weights.

`puppet.py` makes them say things through the real engine.
"""

import json
import string
from functools import cached_property
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

from drystream.resolver.tokenizer.vocabulary import Vocabulary

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The recorded cases hold for these weights only, wherever the branch moves.
SMOL_COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
EMBEDDER = {
    "model": "sentence-transformers/all-MiniLM-L6-v2",
    "revision": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
RERANKER = {
    "model": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "revision": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
}
TEMPLATES = Path(__file__).parent / "templates"
QWEN_MARKERS = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
]
GEMMA_MARKERS = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    '<|"|>',
    "<|tool_response>",
    "<tool_response|>",
]
GEMMA_OTHERS = [
    "<bos>",
    "<eos>",
    "<|turn>",
    "<turn|>",
    "<|tool>",
    "<tool|>",
    "<|think|>",
]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Forecast",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        },
    },
}


def edit(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def _ordinary(names):
    return [AddedToken(name, special=False, normalized=False) for name in names]


def smol_tokenizer():
    return Tokenizer.from_file(
        hf_hub_download(SMOL, "tokenizer.json", revision=SMOL_COMMIT)
    )


def sentencepiece_tokenizer():
    """Llama's kind.

    It has a dummy space in front, a mark for spaces, and bytes for whatever is unknown.
    """
    merges = [("▁", "▁")]
    for word in ("▁Hello", "▁world", "▁the", "▁one", "▁two", "as"):
        merges += [(word[:length], word[length]) for length in range(1, len(word))]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    names += [
        "▁",
        *string.ascii_letters,
        *string.digits,
        *string.punctuation,
        *map("".join, merges),
    ]
    vocabulary = {name: index for index, name in enumerate(dict.fromkeys(names))}
    tokenizer = Tokenizer(
        models.BPE(
            vocabulary,
            list(dict.fromkeys(merges)),
            unk_token="<unk>",
            byte_fallback=True,
        )
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


class TinyModel:
    def __init__(
        self,
        folder,
        tokenizer,
        template,
        begin,
        ends,
        context=4096,
        window=None,
        padding=0,
    ):
        """With a `window`, a layer that sees only that far follows the usual one."""
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.tokenizer = tokenizer
        self.end_token = tokenizer.token_to_id(ends[-1])
        tokenizer.save(str(self.folder / "tokenizer.json"))
        (self.folder / "chat_template.jinja").write_text(template)
        # Padded, as real embeddings are.
        size = -(-tokenizer.get_vocab_size() // 64) * 64 + padding
        self._write(
            "tokenizer_config",
            tokenizer_class="PreTrainedTokenizerFast",
            bos_token=begin,
            eos_token=ends[0],
        )
        self._write(
            "generation_config", eos_token_id=list(map(tokenizer.token_to_id, ends))
        )
        layers = ["full_attention"]
        sliding = {}
        if window:
            layers.append("sliding_attention")
            sliding = {"layer_types": layers, "sliding_window": window}
        self._write(
            "config",
            architectures=["LlamaForCausalLM"],
            model_type="llama",
            vocab_size=size,
            max_position_embeddings=context,
            hidden_size=64,
            intermediate_size=64,
            num_hidden_layers=len(layers),
            num_attention_heads=1,
            tie_word_embeddings=False,
            **sliding,
        )
        rng = np.random.default_rng(0)
        squares = [f"self_attn.{name}_proj" for name in "qkvo"] + [
            f"mlp.{name}_proj" for name in ("gate", "up", "down")
        ]
        norms = [
            "model.norm",
            "model.layers.0.input_layernorm",
            "model.layers.0.post_attention_layernorm",
        ]
        weights = {
            f"model.layers.0.{name}": rng.normal(0, 0.05, (64, 64)) for name in squares
        }
        weights |= {
            "model.embed_tokens": rng.normal(0, 1, (size, 64)),
            "lm_head": rng.normal(0, 0.3, (size, 64)),
        }
        weights |= {name: np.ones(64) for name in norms}
        if window:
            weights |= {
                name.replace(".0.", ".1."): each for name, each in weights.items()
            }
        save_file(
            {
                f"{name}.weight": each.astype(np.float32)
                for name, each in weights.items()
            },
            self.folder / "model.safetensors",
        )

    def _write(self, name, **content):
        (self.folder / f"{name}.json").write_text(json.dumps(content))

    def id(self, name):
        return self.tokenizer.token_to_id(name)

    @cached_property
    def _vocabulary(self):
        return Vocabulary(json.loads(self.tokenizer.to_str()))

    def tokens(self, pieces):
        """Each text is encoded by itself, and `{"bytes": HEX}` is one token a byte."""
        vocabulary, tokens = self._vocabulary, []
        for piece in pieces:
            if isinstance(piece, dict):
                tokens += [
                    vocabulary.pieces.index(bytes([byte]))
                    for byte in bytes.fromhex(piece["bytes"])
                ]
            else:
                tokens += vocabulary.encode_bare(piece)
        return tokens


def gemma4(folder, template=TEMPLATES / "gemma4.jinja"):
    tokenizer = smol_tokenizer()
    tokenizer.add_special_tokens(GEMMA_MARKERS + GEMMA_OTHERS)
    return TinyModel(
        folder,
        tokenizer,
        template.read_text(),
        "<bos>",
        ["<eos>", "<turn|>"],
        window=32,
    )


def qwen3(folder, template=TEMPLATES / "qwen3.jinja", context=4096):
    tokenizer = smol_tokenizer()
    tokenizer.add_tokens(_ordinary(QWEN_MARKERS))
    return TinyModel(
        folder, tokenizer, template.read_text(), None, ["<|im_end|>"], context
    )


def pieces(folder, context=1024, **shape):
    """A SentencePiece vocabulary, with Qwen3.5's markers and calls."""
    tokenizer = sentencepiece_tokenizer()
    tokenizer.add_tokens(_ordinary(QWEN_MARKERS))
    return TinyModel(
        folder,
        tokenizer,
        (TEMPLATES / "qwen3_5.jinja").read_text(),
        "<s>",
        ["</s>", "<|im_end|>"],
        context,
        **shape,
    )
