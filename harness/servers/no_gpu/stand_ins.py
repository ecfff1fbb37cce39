"""What vLLM's GPU wheel lacks on its CPU platform, written in plain torch."""

import torch


def keep_triton(importing):
    """vLLM turns Triton off when it finds no driver, but the interpreter needs none."""
    importing.HAS_TRITON = True


def keep_async_scheduling(cpu):
    """A GPU has it by default, and the CPU platform would turn it off."""
    update = cpu.CpuPlatform.check_and_update_config

    def update_but_for_scheduling(config):
        is_async = config.scheduler_config.async_scheduling
        update(config)
        config.scheduler_config.async_scheduling = is_async

    cpu.CpuPlatform.check_and_update_config = staticmethod(update_but_for_scheduling)


def rotate_in_torch(rotary):
    rotary.RotaryEmbedding.forward_cpu = rotary.RotaryEmbedding.forward_native


def replace_compiled_kernels(operations):
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    operations.cpu_attn_get_scheduler_metadata = lambda **shapes: None
    operations.cpu_attn_reshape_and_cache = _write_cache
    operations.cpu_attention_with_kv_cache = _attend
    operations.cpu_topk_topp_exact = _keep_top_k_and_top_p


def _write_cache(key, value, key_cache, value_cache, slots, isa, **scales):
    """A cache is [block, head, place in the block, feature]."""
    (tokens,) = torch.where(slots >= 0)
    blocks = slots[tokens] // key_cache.shape[2]
    places = slots[tokens] % key_cache.shape[2]
    key_cache[blocks, :, places] = key[tokens]
    value_cache[blocks, :, places] = value[tokens]


def _attend(
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    sliding_window,
    block_table,
    **others,
):
    assert others["causal"]
    assert not others["softcap"]
    assert others["alibi_slopes"] is None
    assert others["s_aux"] is None
    starts = query_start_loc.tolist()
    for request, length in enumerate(seq_lens.tolist()):
        rows = slice(starts[request], starts[request + 1])
        positions = torch.arange(length)
        distances = positions[length - len(query[rows]) :, None] - positions
        is_seen = distances >= 0
        if sliding_window > 0:
            is_seen &= distances < sliding_window
        # Blocks before the window have been freed, and may hold anything.
        positions = positions[is_seen.any(0)]
        blocks = block_table[request, positions // key_cache.shape[2]]
        places = positions % key_cache.shape[2]
        output[rows] = torch.nn.functional.scaled_dot_product_attention(
            query[rows].transpose(0, 1),
            key_cache[blocks, :, places].transpose(0, 1),
            value_cache[blocks, :, places].transpose(0, 1),
            attn_mask=is_seen[:, positions],
            scale=scale,
            enable_gqa=True,
        ).transpose(0, 1)


def _keep_top_k_and_top_p(logits, k, p):
    """vLLM's Triton kernel needs all its programs to run at once."""
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    apply_top_k_top_p_pytorch(logits, k, p)
