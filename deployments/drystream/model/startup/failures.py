"""Why vLLM did not start, in one line and in terms of our settings."""

import re
from collections.abc import Iterable
from pathlib import Path

from drystream.config import EngineConfig
from drystream.errors import raised_errors

# vLLM also logs harmless tracebacks as warnings, such as that of an optional import.
_ENGINE_LINE = re.compile(r"\((?:EngineCore|Worker)\w* pid=\d+\)(?!.*\bWARNING\b).*")
_TOO_LONG = re.compile(
    r"max seq len \((\d+)\), \(([\d.]+) GiB KV cache is needed"
    r".*? memory \(([\d.]+) GiB\)"
)
_LONGEST = re.compile(r"estimated maximum model length is (\d+)")
_NO_MEMORY = "No available memory for the cache blocks"


def explain(error: Exception, config: EngineConfig, logs: Iterable[Path]) -> str:
    """The engine's process prints its error to `logs`, and we get only its exit."""
    cause = _logged_engine_error(logs) or str(error) or type(error).__name__
    cause = " ".join(cause.split())
    remedy = f"give the cache more memory with {_memory_setting(config)}"
    too_long = _TOO_LONG.search(cause)
    longest = _LONGEST.search(cause)
    if too_long and longest:
        context, needed, available = too_long.groups()
        return (
            f"ctx_size {context} does not fit the KV cache, "
            f"which has {available} GiB and would need {needed}; "
            f"set ctx_size to {longest[1]} or less, or {remedy}"
        )
    if too_long or _NO_MEMORY in cause:
        return (
            "no ctx_size fits, because no memory is left for the KV cache; "
            f"use a smaller model, or {remedy}"
        )
    return f"vLLM did not start: {cause[:600]}"


def _logged_engine_error(logs: Iterable[Path]) -> str | None:
    for file in logs:
        lines = _ENGINE_LINE.findall(file.read_text(errors="replace"))
        if errors := raised_errors("\n".join(lines)):
            return errors[0]
    return None


def _memory_setting(config: EngineConfig) -> str:
    for name in ("num_gpu_blocks_override", "kv_cache_memory_bytes"):
        if config.engine_args.get(name):
            return f"engine_args.{name}"
    if not config.on_gpu:
        return "VLLM_CPU_KVCACHE_SPACE"
    if config.engine_args.get("gpu_memory_utilization"):
        return "engine_args.gpu_memory_utilization"
    # By default, vLLM takes all of the card.
    return "tensor_parallel_size or a lower scaling.model.max_ongoing_requests"
