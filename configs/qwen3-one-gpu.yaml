# Qwen3 8B on one 24 GB GPU. Temperature, top-k and top-p come from the model's generation config.
model: Qwen/Qwen3-8B
device: gpu
ctx_size: 16384
dry_multiplier: 0.8
# An agent copies paths, IDs and code, which llama.cpp's DRY would corrupt.
dry_scope: reply
dry_allowed_length: 3
# DRY does not end a reworded loop, or one inside a call.
on_loop: recover
