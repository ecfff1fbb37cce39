"""LoRA adapters in PEFT's format for the tiny models, and the same weights merged."""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file

MODULES = [
    f"model.layers.0.{name}_proj"
    for name in ("self_attn.q", "self_attn.v", "self_attn.o", "mlp.down")
]
EMBEDDINGS = "model.embed_tokens"


def adapter(
    folder,
    model,
    seed=1,
    rank=4,
    modules=MODULES,
    size=64,
    head=False,
    embeddings=False,
    **settings,
):
    """With `head` it adapts the output layer too, and with `embeddings` the input."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    weights = {}
    outputs = dict.fromkeys(modules, size)
    config = json.loads((model.folder / "config.json").read_text())
    if head:
        outputs["lm_head"] = config["vocab_size"]
    for module, count in outputs.items():
        weights[f"base_model.model.{module}.lora_A.weight"] = rng.normal(
            0, 0.15, (rank, size)
        ).astype(np.float32)
        weights[f"base_model.model.{module}.lora_B.weight"] = rng.normal(
            0, 0.15, (count, rank)
        ).astype(np.float32)
    if embeddings:
        outputs[EMBEDDINGS] = size
        for side, shape in {
            "A": (rank, config["vocab_size"]),
            "B": (size, rank),
        }.items():
            name = f"base_model.model.{EMBEDDINGS}.lora_embedding_{side}"
            weights[name] = rng.normal(0, 0.3, shape).astype(np.float32)
    save_file(weights, folder / "adapter_model.safetensors")
    usual = {
        "peft_type": "LORA",
        "base_model_name_or_path": str(model.folder),
        "r": rank,
        "lora_alpha": 2 * rank,
        "target_modules": sorted({module.rpartition(".")[2] for module in outputs}),
    }
    (folder / "adapter_config.json").write_text(json.dumps(usual | settings))
    return folder


def merged(folder, model, adapter_folder):
    shutil.copytree(model.folder, folder)
    settings = json.loads((adapter_folder / "adapter_config.json").read_text())
    factors = load_file(adapter_folder / "adapter_model.safetensors")
    weights = load_file(folder / "model.safetensors")
    for module in {
        name.removeprefix("base_model.model.").partition(".lora_")[0]
        for name in factors
    }:
        down, up = (
            factors[name] for name in sorted(factors) if f".{module}.lora_" in name
        )
        change = settings["lora_alpha"] / settings["r"] * up @ down
        weights[f"{module}.weight"] += change.T if module == EMBEDDINGS else change
    save_file(weights, folder / "model.safetensors")
    return folder
