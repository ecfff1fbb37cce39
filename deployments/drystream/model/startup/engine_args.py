"""From our settings to a running `AsyncLLM`."""

import os
import secrets
from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

from vllm import AsyncEngineArgs
from vllm.config import StructuredOutputsConfig, VllmConfig
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from drystream.config import EngineConfig
from drystream.config.engine_names import unknown_names
from drystream.config.settings import has_cpu_build
from drystream.core.messages import Json
from drystream.core.object_storage.prefix import is_url
from drystream.core.stages import INT32_MAX
from drystream.core.tokenizer_files import fetch_tokenizer
from drystream.errors import ConfigError, show
from drystream.model.cpu_build.startup import adapt_defaults
from drystream.model.sharing.load import LoadMeter
from drystream.model.startup import object_storage
from drystream.model.startup.cuda_toolkit import (
    avoid_missing_tools,
    flashinfer_is_hidden,
)
from drystream.model.vllm_patches.scheduler import make_scheduler
from drystream.model.vllm_patches.scoring import ScoringLoRAConfig
from drystream.model.watchdog import PATIENCE_WHILE_COMPUTING

_CPU_KV_CACHE_GIB = "2"
_ADAPTERS_KEPT_PER_SLOT = 8


def start_vllm(config: EngineConfig, meter: LoadMeter) -> AsyncLLM:
    is_quiet = bool(config.engine_args.get("disable_log_stats"))
    loggers: list[Any] = [lambda *_: meter]
    if not is_quiet:
        loggers.append(RayPrometheusStatLogger)
    object_storage.check_weights(config)
    vllm = AsyncLLM.from_vllm_config(
        vllm_config_for(config), stat_loggers=loggers, disable_log_stats=is_quiet
    )
    try:
        object_storage.check_weights(config)  # loading them can take minutes
    except ConfigError:
        vllm.shutdown()
        raise
    return vllm


def vllm_config_for(config: EngineConfig) -> VllmConfig:
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    # vLLM allows 128. The resolver enforces our own limit, `max_stop_token_ids`.
    os.environ["VLLM_MAX_STOP_TOKEN_IDS"] = str(INT32_MAX)
    defaults = _default_arguments(config)
    if has_cpu_build():
        adapt_defaults(defaults)
    for message in unknown_names(config):
        raise ConfigError(message)
    arguments = _with_engine_args(defaults, config)
    if config.on_gpu:
        _prepare_gpu(arguments)
    else:
        _prepare_cpu(arguments)
    engine_args = AsyncEngineArgs(**arguments)
    # This context chooses the size of a step that `vllm serve` takes on the same card.
    vllm_config = engine_args.create_engine_config(UsageContext.OPENAI_API_SERVER)

    if vllm_config.lora_config:
        vllm_config.lora_config.__class__ = ScoringLoRAConfig
    if config.pools:
        vllm_config.scheduler_config.policy = "priority"  # see `sharing/turns.py`
    else:
        _extend_scheduler(vllm_config, config)
    return vllm_config


def _extend_scheduler(vllm_config: VllmConfig, config: EngineConfig) -> None:
    longest_standstill = config.stall_timeout * PATIENCE_WHILE_COMPUTING
    tokenizer_folder = fetch_tokenizer(*config.tokenizer_source).path
    scheduling = vllm_config.scheduler_config
    # Our planner orders the queue by priority and key, which only this kind allows.
    scheduling.policy = "fcfs"
    scheduler_class = scheduling.get_scheduler_cls()
    factory = partial(
        make_scheduler, scheduler_class, longest_standstill, tokenizer_folder
    )
    scheduling.scheduler_cls = cast(type, factory)


def _default_arguments(config: EngineConfig) -> Json:
    dtype = config.dtype
    if dtype == "auto" and not config.on_gpu:
        dtype = "float32"
    return {
        **object_storage.model_arguments(config),
        **_tokenizer_arguments(config),
        "dtype": dtype,
        "max_model_len": config.ctx_size or None,
        "tensor_parallel_size": config.tensor_parallel_size,
        "pipeline_parallel_size": config.pipeline_parallel_size,
        "speculative_config": _speculative_config(config),
        "generation_config": "vllm",
        # With vLLM's 0, every replica would draw the same numbers.
        "seed": secrets.randbits(31),
        "enforce_eager": not config.on_gpu,
        "language_model_only": True,
        "max_logprobs": 100,
        # With vLLM's 0, layers with a sliding window or a recurrent state cache none of
        # a reply, and each rewind would read all of it again.
        "prefix_cache_retention_interval": None,
        # Without this, vLLM skips what an adapter changes in embeddings and lm_head.
        "enable_lora_embedding_modules": True,
        "logits_processors": ["drystream.model:DryProcessor"],
        "worker_extension_cls": "drystream.model.vllm_patches.worker.WorkerExtension",
    }


def _tokenizer_arguments(config: EngineConfig) -> Json:
    """vLLM gets our conversion, or it would need the model's own code."""
    folder = fetch_tokenizer(*config.tokenizer_source)
    if folder.is_converted:
        return {"tokenizer": str(folder.path), "tokenizer_mode": "hf"}
    return object_storage.tokenizer_arguments(config)


def _speculative_config(config: EngineConfig) -> Json | None:
    """vLLM would take a draft model in the target's repository from its main branch."""
    speculation = config.speculative_config
    if not speculation:
        return None
    if is_url(config.model) or speculation.get("model") not in (None, config.model):
        return dict(speculation)
    return speculation | {"revision": speculation.get("revision") or config.revision}


def _with_engine_args(defaults: Json, config: EngineConfig) -> Json:
    arguments = defaults | config.engine_args
    processors = defaults["logits_processors"] + (arguments["logits_processors"] or [])
    arguments["logits_processors"] = list(dict.fromkeys(processors))
    if config.pools:
        del arguments["logits_processors"]
    if not arguments["language_model_only"]:
        # vLLM would keep memory for the largest video, which no request can hold.
        limits = arguments.get("limit_mm_per_prompt", {})
        arguments["limit_mm_per_prompt"] = {"video": 0, "audio": 0} | limits
    _check_extension(
        arguments["worker_extension_cls"], defaults["worker_extension_cls"]
    )
    if arguments.get("enable_lora"):
        slots = arguments.get("max_loras", 1)
        arguments.setdefault("max_cpu_loras", _ADAPTERS_KEPT_PER_SLOT * slots)
    executor = arguments.get("distributed_executor_backend")
    if config.gpus_per_replica > 1 and not executor:
        arguments["distributed_executor_backend"] = "ray"
    # llguidance follows every grammar. This backend only makes a placeholder.
    options = arguments.get("structured_outputs_config", {}) | {"backend": "xgrammar"}
    arguments["structured_outputs_config"] = StructuredOutputsConfig(**options)
    return arguments


def _check_extension(chosen: str, ours: str) -> None:
    """vLLM takes only one, and results would be wrong without ours."""
    if chosen != ours and not issubclass(resolve_name(chosen), resolve_name(ours)):
        raise ConfigError(
            f"engine_args: worker_extension_cls {show(chosen)} must extend {ours}"
        )


def _prepare_gpu(arguments: Json) -> None:
    avoid_missing_tools()
    if flashinfer_is_hidden():
        # For linear attention, as in Qwen3.5, vLLM takes FlashInfer without trying to
        # import it.
        arguments.setdefault("gdn_prefill_backend", "triton")


def _prepare_cpu(arguments: Json) -> None:
    # One process in place of two: it starts sooner, and replicas are not all pinned to
    # the same cores.
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    if "kv_cache_memory_bytes" not in arguments:
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", _CPU_KV_CACHE_GIB)
    if arguments["enforce_eager"]:
        # Even in eager mode, the first request for logprobs would stall every stream
        # to compile C++.
        os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
