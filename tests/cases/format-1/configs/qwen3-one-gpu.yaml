# Qwen3 8B on one 24 GB GPU. Temperature, top-k and top-p come from the model's generation config.
model: Qwen/Qwen3-8B
device: gpu
ctx_size: 16384
dry_multiplier: 0.8
# Tool calls and code repeat more than prose does.
dry_allowed_length: 4
