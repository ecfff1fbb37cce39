"""Warnings about the keys of a request that its route does not read."""

import difflib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from drystream.core.messages import Json
from drystream.errors import show
from drystream.gateway.output.warning import ReplyWarning, no_effect

_MOST_UNKNOWN_KEYS = 20
_LONGEST_COMPARED_NAME = 48
_NO_SUCH_FIELD = "this route has no such field"

# These get no warning. Either a well-known client sends them whatever its user chose,
# or they have nothing to do with sampling.
_ROUTINE_BY_SENDER = {
    "OpenAI's SDK and Codex": """
        user metadata store service_tier safety_identifier prompt_cache_key
        prompt_cache_retention prompt_cache_options prediction verbosity include
        reasoning text truncation client_metadata moderation function_call
    """,
    "Anthropic's SDK and Claude Code": """
        anthropic_version anthropic_beta betas cache_control container
        context_management inference_geo speed thinking output_config diagnostics
        user_profile_id workspace_id billing_policy compaction fallbacks
        fallback_credit_token resumption server_timeout_minutes thread
    """,
    "llama.cpp and its web UI": """
        cache_prompt id_slot slot_id n_keep n_discard n_ctx n_cache_reuse
        timings_per_token return_progress return_tokens backend_sampling chat_format
        reasoning_format reasoning_in_content thinking_forced_open generation_prompt
        grammar_triggers preserved_tokens speculative.n_max speculative.n_min
        speculative.p_min speculative.type
    """,
    "SillyTavern": """
        api_type api_server truncation_length num_ctx add_bos_token skip_special_tokens
        spaces_between_special_tokens include_reasoning max_tokens_second sampler_order
        sampler_priority temperature_last trim_stop streaming
    """,
    "Open WebUI": """
        chat_id session_id id parent_id features variables files tool_ids tool_servers
        filter_ids background_tasks model_item keep_alive stream_response
        function_calling
    """,
    "LangChain, LiteLLM, lm-eval and vLLM's clients": """
        prompt messages stream_options tools tool_choice parallel_tool_calls
        add_special_tokens request_id priority cache_salt
    """,
}
_ROUTINE = frozenset(" ".join(_ROUTINE_BY_SENDER.values()).split())

# Samplers of other servers. Each has the values that get no warning: those at which it
# does nothing, and its usual defaults.
_OTHER_SAMPLERS: dict[str, tuple[Any, ...]] = {
    "adaptive_decay": (0, 0.9),
    "banned_tokens": ("", []),
    "cfg_scale": (1,),
    "dynamic_temperature": (False,),
    "dynatemp": (False,),
    "dynatemp_exponent": (1,),
    "dynatemp_high": (0, 1, 2),
    "dynatemp_low": (0, 1),
    "dynatemp_max": (0, 1, 2),
    "dynatemp_min": (0, 1),
    "dynatemp_mode": (False,),
    "early_stopping": (False,),
    "encoder_rep_pen": (1,),
    "encoder_repetition_penalty": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "guidance_scale": (1,),
    "length_penalty": (1,),
    "max_temp": (0, 1, 2),
    "min_temp": (0, 1),
    "mirostat_eta": (0, 0.1),
    "mirostat_tau": (0, 5),
    "negative_prompt": ("", []),
    "no_repeat_ngram_size": (0,),
    "num_beams": (1,),
    "penalize_nl": (False,),
    "penalty_alpha": (0,),
    "rep_pen_decay": (0,),
    "rep_pen_size": (0,),
    "rep_pen_slope": (0, 1),
    "repetition_decay": (0,),
    "skew": (0,),
    "smoothing_curve": (1,),
    "smoothing_factor": (0,),
    "tfs": (1,),
    "tfs_z": (1,),
    "top_a": (0,),
}

# Other servers' names for something that we have. Each has our name for it, and the
# values that ask for nothing.
_OTHER_NAMES: dict[str, tuple[str, tuple[Any, ...]]] = {
    "dry_sequence_breaker_text": ("dry_sequence_breakers", ("", [])),
    "freq_pen": ("frequency_penalty", (0,)),
    "ban_eos_token": ("ignore_eos", (False,)),
    "ignore_eos_token": ("ignore_eos", (False,)),
    "response_format": ("json_schema", ({"type": "text"},)),
    "n_probs": ("logprobs", (0,)),
    "num_predict": ("max_tokens", (-1,)),
    "max_length": ("max_tokens", (-1,)),
    "max_output_tokens": ("max_tokens", (-1,)),
    "max_gen_toks": ("max_tokens", (-1,)),
    "min_length": ("min_tokens", (0,)),
    "logprobs": ("n_probs", (0,)),
    "presence_pen": ("presence_penalty", (0,)),
    "rep_pen_range": ("repeat_last_n", (0, -1)),
    "repetition_penalty_range": ("repeat_last_n", (0, -1)),
    "penalty_range": ("repeat_last_n", (0, -1)),
    "sampler_seed": ("seed", (-1,)),
    "random_seed": ("seed", (-1,)),
    "temp": ("temperature", (1,)),
    "do_sample": ("temperature", (True,)),
}


def foreign_warnings(body: Json, own: frozenset[str]) -> Iterator[ReplyWarning]:
    """Warns of the keys that are not among the route's `own`.

    The work is bounded, however many keys the body has.
    """
    unknown_count = 0
    for key, value in body.items():
        if key in own or key in _ROUTINE or value is None:
            continue
        if key in _OTHER_SAMPLERS or key in _OTHER_NAMES:
            yield from _other_server_key(key, body, own)
            continue
        unknown_count += 1
        if unknown_count > _MOST_UNKNOWN_KEYS:
            text = f"only the first {_MOST_UNKNOWN_KEYS} unknown fields were looked at"
            yield ReplyWarning("unknown", text)
            return
        yield from _unknown_key(key, value, own)


def _other_server_key(
    key: str, body: Json, own: frozenset[str]
) -> Iterator[ReplyWarning]:
    value = body[key]
    if isinstance(value, float):
        value = round(value, 6)  # llama-server's defaults come back in float32
    if key in _OTHER_SAMPLERS:
        if value not in _OTHER_SAMPLERS[key]:
            yield no_effect("unsupported", key, "drystream does not have that sampler")
        return
    ours, neutral = _OTHER_NAMES[key]
    if value in neutral:
        return
    if ours not in own:
        yield no_effect("unknown", key, _NO_SUCH_FIELD)
        return
    # SillyTavern sends a value under every server's name for it, ours included.
    if body.get(ours) is None:
        yield no_effect("unknown", key, f"{_NO_SUCH_FIELD}; use {ours}")


def _unknown_key(
    key: str, value: object, own: frozenset[str]
) -> Iterator[ReplyWarning]:
    if nested := _nested_fields(value, own):
        names = ", ".join(nested)
        reason = f"fields are not read from inside it; move {names} to the top level"
    elif similar := _similar_name(key, own):
        reason = f"{_NO_SUCH_FIELD}; did you mean {similar}?"
    elif value:
        reason = _NO_SUCH_FIELD
    else:
        return
    yield no_effect("unknown", show(key), reason)


def _nested_fields(value: object, own: frozenset[str]) -> list[str]:
    if not isinstance(value, dict):
        return []
    return sorted(name for name in own if value.get(name) is not None)


def _similar_name(key: str, own: frozenset[str]) -> str | None:
    names = _by_folded_name(own)
    folded = _fold(key[:_LONGEST_COMPARED_NAME])
    matches = difflib.get_close_matches(folded, names, n=1, cutoff=0.75)
    if not matches:
        return None
    return names[matches[0]]


@cache
def _by_folded_name(own: frozenset[str]) -> dict[str, str]:
    return {_fold(name): name for name in sorted(own)}


def _fold(name: str) -> str:
    """Gives the same text for snake case, camel case, capitals and hyphens."""
    return re.sub(r"[-_. ]", "", name).lower()
