"""Write SmolLM2-135M-Instruct as a float32 GGUF, so llama-server runs vLLM's weights.

Usage: python -m harness.references.to_gguf OUT.gguf
Needs: gguf, huggingface_hub, safetensors, torch.
"""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from harness.tiny_models.models import SMOL, SMOL_COMMIT


def interleave_rotary_halves(weight, heads):
    """Hugging Face stores each head's two rotary halves apart; ggml pairs them."""
    rows, columns = weight.shape
    return (
        weight.view(heads, 2, rows // heads // 2, columns)
        .transpose(1, 2)
        .reshape(rows, columns)
    )


def main(out):
    files = ["*.json", "model.safetensors"]
    folder = Path(
        snapshot_download(
            SMOL, revision=SMOL_COMMIT, allow_patterns=files, ignore_patterns=["*/*"]
        )
    )
    config, tokenizer, tokenizer_config = (
        json.loads((folder / name).read_text())
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]

    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(SMOL)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocab = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL
            for i in range(len(vocab))
        ]
    )
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith("q_proj.weight"):
            weight = interleave_rotary_halves(weight, heads)
        elif name.endswith("k_proj.weight"):
            weight = interleave_rotary_halves(weight, kv_heads)
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)), weight.float().numpy()
        )

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
