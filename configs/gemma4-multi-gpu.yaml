# Gemma 4 31B over four 48 GB GPUs, with n-gram speculation.
model: google/gemma-4-31B-it
device: gpu
tensor_parallel_size: 4
ctx_size: 65536
speculative_config: {method: ngram_gpu, num_speculative_tokens: 4, prompt_lookup_max: 4}
dry_multiplier: 0.8
dry_scope: reply
dry_allowed_length: 3
on_loop: recover
