"""A tiny vision model, with Qwen3-VL's layers and Qwen3.5's processor and template."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from harness.tiny_models import family_models
from harness.tiny_models.models import TinyModel, edit

TOKEN_SIDE = 32
"""A token stands for a square of this many pixels a side."""
MOST_IMAGE_TOKENS = 256
PLACEHOLDER = "<|vision_start|><|image_pad|><|vision_end|>"
_SPECIAL = {
    "vision_start_token_id": "<|vision_start|>",
    "image_token_id": "<|image_pad|>",
    "vision_end_token_id": "<|vision_end|>",
    "video_token_id": "<|video_pad|>",
}
_WIDTH = 64
_ENCODER_SHAPES = {
    "patch_embed.proj": (_WIDTH, 3, 2, 16, 16),
    "blocks.0.norm1": (_WIDTH,),
    "blocks.0.norm2": (_WIDTH,),
    "blocks.0.attn.qkv": (3 * _WIDTH, _WIDTH),
    "blocks.0.attn.proj": (_WIDTH, _WIDTH),
    "blocks.0.mlp.linear_fc1": (_WIDTH, _WIDTH),
    "blocks.0.mlp.linear_fc2": (_WIDTH, _WIDTH),
    "merger.norm": (_WIDTH,),
    "merger.linear_fc1": (4 * _WIDTH, 4 * _WIDTH),
    "merger.linear_fc2": (_WIDTH, 4 * _WIDTH),
}


def seeing(folder, context=4096):
    release = family_models.MODELS["qwen3.5"]
    tokenizer = family_models.tokenizer_of("qwen3.5")
    tokenizer.add_special_tokens(list(_SPECIAL.values()))
    template = family_models.template_of("qwen3.5")
    model = TinyModel(folder, tokenizer, template, release.begin, release.ends, context)
    token_ids = {key: model.id(name) for key, name in _SPECIAL.items()}
    edit(model.folder / "config.json", lambda text: _config(text) | token_ids)
    _write_processor(model.folder)
    file = model.folder / "model.safetensors"
    save_file(_text_weights(load_file(file)) | _encoder_weights(), file)
    return model


def _config(text):
    del text["architectures"]
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [12, 10, 10]}
    return {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": text
        | {
            "model_type": "qwen3_vl_text",
            "num_key_value_heads": 1,
            "head_dim": _WIDTH,
            "rope_parameters": rope | {"mrope_interleaved": True},
        },
        "vision_config": {
            "depth": 1,
            "num_heads": 1,
            "hidden_size": _WIDTH,
            "intermediate_size": _WIDTH,
            "out_hidden_size": _WIDTH,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [],
        },
    }


def _write_processor(folder):
    pixels = TOKEN_SIDE**2
    common = {
        "processor_class": "Qwen3VLProcessor",
        "patch_size": 16,
        "merge_size": 2,
        "temporal_patch_size": 2,
        "size": {"shortest_edge": pixels, "longest_edge": MOST_IMAGE_TOKENS * pixels},
    }
    for name, kind in (
        ("preprocessor", {"image_processor_type": "Qwen2VLImageProcessor"}),
        ("video_preprocessor", {"video_processor_type": "Qwen3VLVideoProcessor"}),
    ):
        (folder / f"{name}_config.json").write_text(json.dumps(common | kind))


def _text_weights(weights):
    for name in ("q_norm", "k_norm"):
        weights[f"model.layers.0.self_attn.{name}.weight"] = np.ones(_WIDTH, "f4")
    # With these, what the prompt holds outweighs its last token.
    weights["model.layers.0.self_attn.o_proj.weight"] *= 100
    return {
        name.replace("model.", "model.language_model."): each
        for name, each in weights.items()
    }


def _encoder_weights():
    rng = np.random.default_rng(0)
    weights = {"pos_embed.weight": rng.normal(0, 0.1, (16, _WIDTH))}
    for name, shape in _ENCODER_SHAPES.items():
        is_norm = len(shape) == 1
        weights[f"{name}.weight"] = rng.normal(is_norm, 0.1, shape)
        weights[f"{name}.bias"] = np.zeros(shape[0])
    return {f"model.visual.{name}": x.astype("f4") for name, x in weights.items()}
