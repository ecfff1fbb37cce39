"""A job's settings as `SamplingParams`, split between vLLM's sampler and our stages."""

import secrets

from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from drystream.core.messages import Job, Json
from drystream.core.sampling import Sampling
from drystream.core.stages import GREEDY_BELOW, STAGES
from drystream.model.sampler.dry.settings import BOUNDARY_KEYS
from drystream.model.sampler.extra_args import CHAIN_KEY, Chain
from drystream.model.sampler.kept import KEPT_KEY
from drystream.model.sampler.prompt_in_brief import BRIEF_KEY
from drystream.model.sharing.shares import OWNER_KEY
from drystream.model.vllm_patches.scheduler import GRAMMAR_KEY

_VLLM_ORDER = ["penalties", "dry", "temperature", "min_p", "top_k", "top_p"]
# The V2 runner admits a request past this size, and then dies of it.
_MOST_NATIVE_BIASES = 1024


def sampling_params(job: Job) -> SamplingParams:
    """The prompt that goes with these is the job's own and then its kept tokens."""
    sampling = job.sampling
    kept = len(job.kept)
    if job.llama_order or not _vllm_can_sample(job):
        sampler, chain = _sampled_by_us(job)
    else:
        sampler, chain = _sampled_by_vllm(job)

    extra_args: Json = {}
    if sampling.uses_dry:
        extra_args = dry_arguments(job)
    if chain:
        extra_args[CHAIN_KEY] = chain
    if extra_args and job.images:
        extra_args[BRIEF_KEY] = (job.prompt + job.kept).tolist()
    structured_outputs = None
    if job.constraint:
        extra_args[GRAMMAR_KEY] = [job.constraint.lark, job.constraint.owner]
        # This only makes vLLM ask for a grammar, and leaves it nothing to parse.
        structured_outputs = StructuredOutputsParams(json_object=True)
    if kept:
        extra_args[KEPT_KEY] = kept
    if job.lane.key:
        extra_args[OWNER_KEY] = job.lane.key
    prompt_logprobs = None
    if job.scores_prompt:
        prompt_logprobs = job.prompt_candidates  # vLLM then reads no cached prefix

    return SamplingParams(
        **sampler,
        seed=sampling.seed,
        # vLLM cannot score a prompt without going on from it.
        max_tokens=max(sampling.max_tokens - kept, 1),
        ignore_eos=True,  # the resolver has listed every end token
        stop_token_ids=job.end_tokens,
        logprobs=job.logprobs,
        prompt_logprobs=prompt_logprobs,
        flat_logprobs=True,
        structured_outputs=structured_outputs,
        extra_args=extra_args or None,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
        skip_clone=True,
    )


def _vllm_can_sample(job: Job) -> bool:
    """False where vLLM would refuse or clamp a value. Our stages then run instead."""
    sampling = job.sampling
    return (
        (sampling.temperature == 0 or 0.01 <= sampling.temperature <= 2)
        and sampling.top_p > 1e-6
        and max(abs(sampling.presence_penalty), abs(sampling.frequency_penalty)) <= 2
        and len(job.logit_bias) <= _MOST_NATIVE_BIASES
    )


def _sampled_by_vllm(job: Job) -> tuple[Json, Json | None]:
    """The arguments of vLLM's sampler, and our chain."""
    sampling = job.sampling
    sampler: Json = {
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "logit_bias": job.logit_bias or None,
    }
    stages = ["dry"]
    # vLLM would take the kept tokens for prompt, and an image's tokens for text.
    misses_kept = job.kept and (sampling.presence_penalty or sampling.frequency_penalty)
    if misses_kept or (job.images and sampling.repeat_penalty != 1):
        stages.insert(0, "penalties")
    else:
        sampler["repetition_penalty"] = sampling.repeat_penalty
        sampler["presence_penalty"] = sampling.presence_penalty
        sampler["frequency_penalty"] = sampling.frequency_penalty
    return sampler, _chain(job, stages, bias={})


def _sampled_by_us(job: Job) -> tuple[Json, Json | None]:
    """vLLM only draws from what our stages leave, or takes the best."""
    sampling = _in_stage_order(job)
    stages = sampling.running_stages()
    greedy = sampling.temperature < GREEDY_BELOW and "temperature" in stages
    if greedy and job.logprobs is None:
        while stages and STAGES[stages[-1]].keeps_the_best:
            stages.pop()
    sampler = {"temperature": 0.0 if greedy else 1.0}
    return sampler, _chain(job, stages, job.logit_bias)


def _in_stage_order(job: Job) -> Sampling:
    """The job's sampling, changed where our stages have to act as vLLM's would."""
    if job.llama_order:
        return job.sampling
    as_in_vllm = {"samplers": _VLLM_ORDER, "repeat_last_n": -1}
    return job.sampling.model_copy(update=as_in_vllm)


def _chain(job: Job, stages: list[str], bias: dict[int, float]) -> Json | None:
    """None if the processor has only DRY to do, whose arguments travel separately."""
    other_stages = set(stages) - {"dry"}
    bans = _bans(job)
    if not (bias or bans or other_stages):
        return None
    if job.llama_order:
        first_counted = 0
    else:
        first_counted = len(job.prompt)  # vLLM counts only the output
    chain = Chain(
        sampling=_in_stage_order(job),
        stages=stages,
        bias_tokens=list(bias),
        bias_amounts=list(bias.values()),
        bans=bans,
        first_counted=first_counted,
        chance_seed=_chance_seed(job.sampling.seed),
        identity=secrets.randbits(63),
    )
    return chain.model_dump()


def _bans(job: Job) -> list[tuple[int, list[int]]]:
    bans = []
    if job.banned_next:
        bans.append((len(job.prompt) + len(job.kept) + 1, list(job.banned_next)))
    # vLLM's own `min_tokens` adds the model's end tokens to ours, even under
    # `ignore_eos`, and its worker dies of more than 128.
    if job.min_tokens > len(job.kept):
        bans.append((len(job.prompt) + job.min_tokens, job.end_tokens))
    return bans


def _chance_seed(seed: int) -> int:
    if seed == -1:
        return secrets.randbits(32)
    return hash((seed,)) % 2**32


def dry_arguments(job: Job) -> Json:
    arguments = {key: value for key, value in job.sampling if key.startswith("dry_")}
    arguments["dry_breaker_table"] = job.breaker_table
    arguments["dry_scope"] = "reply" if job.reply_scope else "all"
    if job.reply_scope:
        # vLLM would take the kept tokens for prompt.
        arguments["dry_reply_start"] = job.reply_scope.start
        arguments |= zip(BOUNDARY_KEYS, job.reply_scope.boundaries, strict=True)
    return arguments
