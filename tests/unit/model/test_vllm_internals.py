"""All that we use of vLLM's and that vLLM does not document. Run this on an upgrade.

It shows that each thing is still there, with the same parameters. That it still acts
the same is for the tests in `tests/serving` to show. The tables are of the GPU build:

    $(scripts/dev-environment gpu)/bin/pytest tests/unit/model/test_vllm_internals.py
"""

import ast
import dataclasses
import inspect
import pkgutil
import re
from collections import defaultdict
from types import SimpleNamespace
from typing import get_args

import pytest
from triton import knobs
from vllm import AsyncEngineArgs, envs, logger
from vllm.config.lora import MaxLoRARanks
from vllm.utils import jit_monitor

from drystream.config import lora, placement, settings
from drystream.model import params
from drystream.model.startup import failures
from drystream.model.vllm_patches.worker import WorkerExtension
from harness.internals import (
    PACKAGE,
    check_in_library,
    check_still_used,
    unlisted_private_names,
    unlisted_vllm_imports,
    uses,
)
from harness.servers import gpu_build
from harness.servers.server import LATE_COMPILATION, WATCHING_COMPILATION

ENGINE = "vllm.v1.engine.async_llm:AsyncLLM"
RENDERER = "vllm.renderers.base:BaseRenderer"
COLLECTOR = "vllm.v1.engine.output_processor:RequestOutputCollector"
SCHEDULER = "vllm.v1.core.sched.interface:SchedulerInterface"
STEPS = "vllm.v1.core.sched.scheduler:Scheduler"
GRAMMARS = "vllm.v1.structured_output:StructuredOutputManager"
GRAMMAR = "vllm.v1.structured_output.backend_types:StructuredOutputGrammar"
V2_BIAS = "vllm.v1.worker.gpu.sample.logit_bias"
V2_PROCESSORS = "vllm.v1.worker.gpu.sample.logits_processor"
V2_SAMPLER = "vllm.v1.worker.gpu.sample.sampler:Sampler"
V2_SCORING = "vllm.v1.worker.gpu.sample.prompt_logprob"
ADAPTERS = "vllm.lora.model_manager:LoRAModelManager"

INTERNALS = [
    *uses(
        "model/engine.py",
        "`generate` does not tell when a request is admitted, and we must know",
        f"{ENGINE}.add_request(self, request_id, prompt, params, arrival_time=..., "
        "lora_request=..., tokenization_kwargs=..., trace_headers=..., priority=..., "
        "data_parallel_rank=..., session_id=..., prompt_text=..., reasoning_ended=..., "
        "reasoning_parser_kwargs=..., kv_hints=...)",
        f"{ENGINE}.abort(self, request_id, internal=...)",
        f"{COLLECTOR}.request_id",
        f"{COLLECTOR}.get(self)",
        f"{COLLECTOR}.get_nowait(self)",
        f"{COLLECTOR}.close(self)",
        on="_vllm outputs",
    ),
    *uses(
        "model/engine.py",
        "watches the engine's process, with a call that costs it nothing, and ends it",
        f"{ENGINE}.errored",
        f"{ENGINE}.is_sleeping(self)",
        f"{ENGINE}.shutdown(self, timeout=...)",
        on="_vllm",
    ),
    *uses(
        "model/engine.py",
        "reads the config that vLLM has completed",
        f"{ENGINE}.model_config",
        f"{ENGINE}.vllm_config",
        "vllm.config:ModelConfig.get_vocab_size(self)",
    ),
    *uses(
        "model/engine.py",
        "hands over a prompt that needs no rendering, and sorts the refusals",
        "vllm.inputs:tokens_input(prompt_token_ids, *, prompt=..., cache_salt=...)",
        "vllm.inputs:EngineInput",
        "vllm.exceptions:GracefulHTTPError",
        "vllm.exceptions:VLLMClientError",
    ),
    *uses(
        "model/images.py",
        "expands placeholders, and sends only the pixels that the engine lacks",
        f"{ENGINE}.renderer",
        f"{RENDERER}.render_cmpl_async(self, prompts, tok_params=..., *, "
        "prompt_extras=..., skip_mm_cache=...)",
        f"{RENDERER}.mm_processor_cache",
        "vllm.inputs:MultiModalInput",
        "vllm.multimodal.inputs:MultiModalKwargsItem",
        "vllm.multimodal.cache.base:MultiModalCache.get_lru_cache(capacity_gb, "
        "value_type, *, debug=...)",
        on="vllm _renderer MultiModalCache",
    ),
    *uses(
        "model/pooling.py",
        "pools, and tells a pair's texts apart as vLLM's own server does",
        f"{ENGINE}.encode(self, prompt, pooling_params, request_id, lora_request=..., "
        "trace_headers=..., priority=..., tokenization_kwargs=..., "
        "reasoning_ended=...)",
        "vllm:PoolingParams.extra_kwargs",
        "vllm.entrypoints.pooling.scoring.utils:compress_token_type_ids(token_type_ids)",
        "vllm.config:PoolerConfig.use_activation",
        on="_vllm params pooler_config",
    ),
    *uses(
        "model/sharing/planner.py",
        "keeps a step large enough for an image that has to be read whole",
        "vllm.config:SchedulerConfig.disable_chunked_mm_input",
        "vllm.v1.request:Request.mm_features",
        "vllm.multimodal.inputs:MultiModalFeatureSpec.mm_position",
    ),
    *uses(
        "model/adapters.py",
        "loads an adapter outside a step, where a bad file cannot kill the engine",
        f"{ENGINE}.add_lora(self, lora_request)",
        f"{ENGINE}.remove_lora(self, lora_id)",
    ),
    *uses(
        "model/params.py",
        "spares vLLM a deep copy of each request's tables",
        "vllm:SamplingParams.skip_clone",
    ),
    *uses(
        "model/engine.py model/adapters.py",
        "tells a dead engine from a failed request",
        "vllm.v1.engine.exceptions:EngineDeadError",
    ),
    *uses(
        "model/engine.py",
        "tells whether the watchdog can see the workers",
        "vllm.config:ParallelConfig.use_ray",
    ),
    *uses(
        "model/startup/engine_args.py",
        "makes the config and the engine in two steps, to change the config between",
        "vllm:AsyncEngineArgs.create_engine_config"
        "(self, usage_context=..., headless=...)",
        f"{ENGINE}.from_vllm_config(vllm_config, start_engine_loop=..., "
        "usage_context=..., stat_loggers=..., enable_log_requests=..., "
        "aggregate_engine_logging=..., disable_log_stats=..., client_addresses=..., "
        "client_count=..., client_index=...)",
    ),
    *uses(
        "model/startup/engine_args.py",
        "takes the size of a step from `vllm serve`",
        "vllm.usage.usage_lib:UsageContext.OPENAI_API_SERVER",
    ),
    *uses(
        "model/startup/engine_args.py",
        "sends vLLM's metrics through Ray",
        "vllm.v1.metrics.ray_wrappers:RayPrometheusStatLogger",
    ),
    *uses(
        "model/startup/engine_args.py",
        "finds the scheduler's class, in order to extend it",
        "vllm.config:SchedulerConfig.get_scheduler_cls(self)",
        "vllm.config:SchedulerConfig.scheduler_cls",
    ),
    *uses(
        "model/vllm_patches/scheduler.py",
        "overrides `schedule`, to end an engine that never runs its requests",
        f"{SCHEDULER}(vllm_config, kv_cache_config, structured_output_manager, "
        "block_size, hash_block_size, mm_registry=..., include_finished_set=..., "
        "collect_stats=...)",
        f"{SCHEDULER}.schedule(self, throttle_prefills=...)",
        f"{SCHEDULER}.has_unfinished_requests(self)",
        "vllm.v1.core.sched.output:SchedulerOutput.total_num_scheduled_tokens",
        on="super() self step",
    ),
    *uses(
        "model/vllm_patches/scheduler.py",
        "overrides `add_request`, to give the request our grammar",
        f"{SCHEDULER}.add_request(self, request)",
        f"{GRAMMARS}.executor",
        f"{GRAMMARS}.vllm_config",
        "vllm.v1.structured_output.request:StructuredOutputRequest.grammar",
        "vllm.v1.request:Request.structured_output_request",
        "vllm.v1.request:Request.sampling_params",
        "vllm.v1.request:Request.all_token_ids",
        on="super() _manager request structured_output_request",
    ),
    *uses(
        "model/vllm_patches/scheduler.py",
        "overrides `update_from_output`, to time each step",
        f"{SCHEDULER}.update_from_output(self, scheduler_output, model_runner_output)",
    ),
    *uses(
        "model/sharing/planner.py",
        "orders the requests before each step, sizes it, and has some sit it out",
        f"{STEPS}.running",
        f"{STEPS}.waiting",
        f"{STEPS}.current_step",
        f"{STEPS}.max_num_scheduled_tokens",
        f"{STEPS}.num_spec_tokens",
        "vllm.v1.core.sched.request_queue:RequestQueue.add_request(self, request)",
        "vllm.v1.core.sched.request_queue:RequestQueue.remove_requests(self, requests)",
        "vllm.v1.core.sched.output:SchedulerOutput.num_scheduled_tokens",
        "vllm.v1.request:Request.is_prefill_chunk",
        "vllm.v1.request:Request.next_decode_eligible_step",
        "vllm.v1.request:Request.num_computed_tokens",
        on="scheduler _scheduler waiting step request",
    ),
    *uses(
        "model/sharing/room.py",
        "tells whether a request fits, and preempts others until it does",
        f"{STEPS}.max_num_active_reqs",
        f"{STEPS}.kv_cache_manager",
        f"{STEPS}.requires_kv_delivery",
        f"{STEPS}._inflight_prefill_reserved_blocks(self)",
        f"{STEPS}._preempt_request(self, request, timestamp, drop_stale_output=...)",
        f"{STEPS}._request_blocks_can_be_freed(self, request)",
        f"{STEPS}._request_remaining_blocks(self, request)",
        "vllm.v1.core.block_pool:BlockPool.get_num_free_blocks(self)",
        "vllm.config:CacheConfig.kv_cache_size_tokens",
    ),
    *uses(
        "model/sharing/load.py",
        "is a stat logger, to learn how full the engine is",
        "vllm.v1.metrics.stats:SchedulerStats.kv_cache_usage",
        "vllm.v1.metrics.stats:SchedulerStats.num_running_reqs",
        "vllm.v1.metrics.stats:SchedulerStats.num_waiting_reqs",
        "vllm.v1.metrics.stats:SchedulerStats.num_skipped_waiting_reqs",
    ),
    *uses(
        "model/engine.py",
        "tells how long a request waited",
        "vllm.v1.metrics.stats:RequestStateStats.queued_ts",
        "vllm.v1.metrics.stats:RequestStateStats.scheduled_ts",
    ),
    *uses(
        "model/telemetry.py",
        "adds vLLM's own Prometheus logger beside Ray's",
        f"{ENGINE}.logger_manager",
        "vllm.v1.metrics.loggers:StatLoggerManager.stat_loggers",
        "vllm.v1.metrics.loggers:StatLoggerManager.engine_indexes",
        "vllm.v1.metrics.loggers:PrometheusStatLogger(vllm_config, engine_indexes=...)",
        "vllm.v1.metrics.loggers:PrometheusStatLogger.log_engine_initialized(self)",
        "vllm.v1.metrics.loggers:PrometheusStatLogger.record"
        "(self, scheduler_stats, iteration_stats, mm_cache_stats=..., engine_idx=...)",
        on="_vllm loggers _logger",
    ),
    *uses(
        "model/telemetry.py",
        "counts an aborted request, and times a request for its span",
        "vllm.v1.engine:FinishReason",
        "vllm.v1.engine.output_processor:OutputProcessor.request_states",
        "vllm.v1.engine.output_processor:RequestState.stats",
        "vllm.v1.engine.output_processor:RequestState.prompt_len",
        "vllm.v1.engine.output_processor:RequestState.max_tokens_param",
        "vllm.v1.engine.output_processor:RequestState.num_cached_tokens",
        "vllm.v1.metrics.stats:IterationStats.update_from_finished_request"
        "(self, finish_reason, request_id, num_prompt_tokens, max_tokens_param, "
        "req_stats, num_cached_tokens=...)",
        "vllm.v1.metrics.stats:RequestStateStats.first_token_ts",
        "vllm.v1.metrics.stats:RequestStateStats.first_token_latency",
        on="output_processor state step stats",
    ),
    *uses(
        "model/logprobs.py",
        "takes the logprobs out of each output, and drops vLLM's own copy",
        f"{COLLECTOR}.put(self, output)",
        f"{ENGINE}.output_processor",
        "vllm.v1.engine.output_processor:OutputProcessor.request_states",
        "vllm.v1.engine.output_processor:RequestState.logprobs_processor",
        "vllm.v1.engine.logprobs:LogprobsProcessor.logprobs",
        "vllm.v1.metrics.stats:RequestStateStats.last_token_ts",
        "vllm.v1.metrics.stats:RequestStateStats.num_generation_tokens",
        on="outputs _vllm output_processor state logprobs_processor metrics",
    ),
    *uses(
        "model/grammar/matcher.py",
        "overrides these, to be the grammar that the scheduler follows",
        f"{GRAMMAR}.accept_tokens(self, request_id, tokens)",
        f"{GRAMMAR}.fill_bitmask(self, bitmask, batch_index)",
        f"{GRAMMAR}.is_terminated(self)",
        f"{GRAMMAR}.reset(self)",
        f"{GRAMMAR}.rollback(self, num_tokens)",
        f"{GRAMMAR}.validate_tokens(self, tokens)",
        on="Grammar",
    ),
    *uses(
        "model/sampler/processor.py",
        "reads the buffers that a V2 processor is handed",
        f"{V2_PROCESSORS}:LogitsProcRequestState.all_token_ids",
        f"{V2_PROCESSORS}:LogitsProcRequestState.prompt_len",
        f"{V2_PROCESSORS}:LogitsProcRequestState.prefill_len",
        "vllm.v1.worker.gpu.buffer_utils:StagedWriteTensor.gpu",
        "vllm.v1.worker.gpu.buffer_utils:UvaBackedTensor.np",
        on="req_states all_token_ids prompt_len prefill_len",
    ),
    *uses(
        "model/sampler/processor.py",
        "finds the request and the drafts that each row of logits follows",
        f"{V2_PROCESSORS}:LogitsContext.expanded_idx_mapping",
        f"{V2_PROCESSORS}:LogitsContext.expanded_local_pos",
        f"{V2_PROCESSORS}:LogitsContext.idx_mapping_np",
        f"{V2_PROCESSORS}:LogitsContext.input_ids",
        f"{V2_PROCESSORS}:LogitsContext.pos",
        f"{V2_PROCESSORS}:LogitsContext.seq_lens_upper_bound_np",
        on="ctx",
    ),
    *uses(
        "model/vllm_patches/drawn_tokens.py",
        "wraps the draw, since mirostat and adaptive-p learn from its token",
        "vllm.v1.worker.gpu.model_runner:GPUModelRunner.sampler",
        f"{V2_SAMPLER}.logits_processors",
        f"{V2_SAMPLER}.sample(self, logits, expanded_idx_mapping, idx_mapping, "
        "idx_mapping_np, pos, input_ids, expanded_local_pos, seq_lens_upper_bound_np, "
        "return_logprobs=...)",
        on="runner sampler",
    ),
    *uses(
        "model/vllm_patches/scoring.py",
        "patches `compute_prompt_logprobs`, to give each scored row its own adapter",
        "vllm.config:LoRAConfig.validate_prompt_logprobs(self, params)",
        "vllm.v1.worker.gpu.model_runner:GPUModelRunner.prompt_logprobs_worker",
        f"{V2_SCORING}:PromptLogprobsWorker.compute_prompt_logprobs(self, logits_fn, "
        "hidden_states, input_batch, all_token_ids, num_computed_tokens, prompt_lens)",
        "vllm.model_executor.models.interfaces:SupportsLoRA.lora_manager",
        f"{ADAPTERS}._last_mapping",
        f"{ADAPTERS}.set_adapter_mapping(self, mapping)",
        "vllm.lora.layers:LoRAMapping.index_mapping",
        "vllm.lora.layers:LoRAMapping.prompt_mapping",
    ),
    *uses(
        "model/vllm_patches/adapters.py",
        "asks which of an adapter's matrices the model's modules take",
        f"{ADAPTERS}._get_lora_layer_weights(self, lora_model, module_name)",
        f"{ADAPTERS}.get_adapter(self, adapter_id)",
        f"{ADAPTERS}.modules",
        "vllm.lora.lora_model:LoRAModel.loras",
        on="manager adapter",
    ),
    *uses(
        "model/startup/kernel_warm_up.py",
        "keeps the warm-up out of the metrics, and shortens it in eager mode",
        f"{ENGINE}.logger_manager",
        "vllm.v1.metrics.loggers:StatLoggerManager.stat_loggers",
        "vllm.config:KernelConfig.enable_jit_warmup",
    ),
    *uses(
        "model/engine.py model/adapters.py model/startup/kernel_warm_up.py",
        "calls our extension of the workers",
        f"{ENGINE}.collective_rpc(self, method, timeout=..., args=..., kwargs=...)",
    ),
    *uses(
        "model/vllm_patches/worker.py",
        "patches `_handle_jit_event`, so that the warm-up is not reported as late",
        "vllm.utils.jit_monitor:"
        "_handle_jit_event(*, backend, event, fn_name, detail=...)",
        "vllm.v1.worker.worker_base:WorkerBase.model_runner",
        "vllm.v1.worker.gpu.model_runner:GPUModelRunner.get_model(self)",
    ),
]

# Our copies of vLLM's numbers, by where vLLM has them.
COPIED_NUMBERS = {
    f"{V2_BIAS}:MAX_NUM_LOGIT_BIAS_TOKENS": params._MOST_NATIVE_BIASES,
    "vllm.config:LoRAConfig.max_lora_rank": lora._VLLMS_DEFAULT_RANK,
}

# vLLM would ignore one of these in silence, if it had dropped or renamed it.
VARIABLES = {
    "VLLM_API_KEY",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    "VLLM_CPU_KVCACHE_SPACE",
    "VLLM_ENABLE_V1_MULTIPROCESSING",
    "VLLM_HOST_IP",
    "VLLM_MAX_STOP_TOKEN_IDS",
    "VLLM_NO_USAGE_STATS",
    "VLLM_USE_FLASHINFER_SAMPLER",
}

# The engine arguments that we check, read, or set on only some machines. Every start
# checks the names of the others.
ARGUMENTS = {
    *settings._OWNED_ENGINE_ARGS,
    *placement._rules({}, on_gpu=True, workers=1),
    *lora.LORA_DEFAULTS,
    "disable_log_stats",
    "gdn_prefill_backend",
    "gpu_memory_utilization",
    "hf_overrides",
    "kv_cache_memory_bytes",
    "model_weights",
    "config_format",
    "convert",
    "language_model_only",
    "limit_mm_per_prompt",
    "mm_processor_kwargs",
    "runner",
    "logprobs_mode",
    "max_cpu_loras",
    "max_num_batched_tokens",
    "max_num_seqs",
    "num_gpu_blocks_override",
}

# `startup/failures.py` finds these in the engine's log, to restate a failed start.
CACHE_PLANNING = "vllm.v1.core.kv_cache_planning"
LOGGED_PHRASES = [
    "max seq len",
    "GiB KV cache is needed",
    "estimated maximum model length is",
    "No available memory for the cache blocks",
]

CPU_BUILD = set(PACKAGE.glob("model/cpu_build/**/*.py"))
FILES = set(PACKAGE.glob("model/**/*.py")) - CPU_BUILD
FILES.remove(PACKAGE / "model/deployment.py")  # it knows Ray and not vLLM


@pytest.mark.parametrize("internal", INTERNALS, ids=lambda internal: internal.path)
@gpu_build.only
def test_vllm_still_has(internal):
    check_in_library(internal)


@pytest.mark.parametrize("phrase", LOGGED_PHRASES)
@gpu_build.only
def test_vllm_still_logs(phrase):
    source = ast.parse(inspect.getsource(pkgutil.resolve_name(CACHE_PLANNING)))
    # Not the bare strings, because a docstring could outlive the message.
    kinds = ast.Raise | ast.Assign
    statements = [node for node in ast.walk(source) if isinstance(node, kinds)]
    assert any(phrase in ast.unparse(node) for node in statements)
    assert phrase in (PACKAGE / "model/startup/failures.py").read_text()


@gpu_build.only
def test_vllm_still_begins_a_line_of_its_log_with_the_process():
    fields = {"vllm_process_name": "EngineCore", "process": 1, "levelname": "ERROR"}
    assert failures._ENGINE_LINE.match(logger._FORMAT % defaultdict(int, fields))


@gpu_build.only
def test_vllm_still_logs_a_kernel_that_compiles_after_our_warm_up(caplog, monkeypatch):
    """On a GPU, `test_no_request_compiled_a_kernel` looks for these phrases."""

    def report_as_triton_does(name):
        knobs.runtime.jit_post_compile_hook(fn=SimpleNamespace(name=name))

    monkeypatch.setattr(jit_monitor, "HAS_TRITON", True)  # false with no GPU
    monkeypatch.setattr(jit_monitor.logger, "handlers", [caplog.handler])
    caplog.set_level("INFO", jit_monitor.logger.name)
    jit_monitor.activate()
    assert WATCHING_COMPILATION in caplog.text

    worker = WorkerExtension()
    worker.drystream_begin_warm_up()
    report_as_triton_does("early")
    worker.drystream_end_warm_up()
    assert LATE_COMPILATION not in caplog.text

    report_as_triton_does("late")
    assert LATE_COMPILATION in caplog.text


@pytest.mark.parametrize("path", COPIED_NUMBERS)
@gpu_build.only
def test_vllm_still_has_the_number(path):
    assert pkgutil.resolve_name(path) == COPIED_NUMBERS[path]


@gpu_build.only
def test_vllm_still_takes_the_same_ranks_of_adapters():
    assert get_args(MaxLoRARanks) == lora._RANKS


@gpu_build.only
def test_vllm_still_reads_the_variables():
    assert VARIABLES - envs.environment_variables.keys() == set()


@gpu_build.only
def test_vllm_still_takes_the_arguments():
    known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
    assert ARGUMENTS - known == set()


def test_the_table_lists_every_variable():
    named = set()
    for file in set(PACKAGE.rglob("*.py")) - CPU_BUILD:
        named.update(re.findall(r"\bVLLM_[A-Z0-9_]+", file.read_text()))
    assert named == VARIABLES


def test_the_table_lists_nothing_that_we_no_longer_use():
    for internal in INTERNALS:
        check_still_used(internal)


def test_the_table_lists_every_underscore_name():
    assert unlisted_private_names(FILES, INTERNALS) == []


def test_the_table_lists_every_import_from_an_internal_module():
    assert unlisted_vllm_imports(FILES, INTERNALS) == set()
