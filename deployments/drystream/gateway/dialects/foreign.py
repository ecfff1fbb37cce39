"""Warnings about the keys of a request that its route does not read."""

import difflib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from drystream.errors import show
from drystream.gateway.notice import Notice, no_effect
from drystream.messages import Json

_MOST_UNKNOWN_KEYS = 20
_LONGEST_COMPARED_NAME = 48

# Well-known clients send these whatever their user chose, or they have nothing to do with sampling.
_ROUTINE_BY_SENDER = {
    "OpenAI's SDK and Codex": """
        user metadata store service_tier safety_identifier prompt_cache_key prompt_cache_retention prompt_cache_options
        prediction verbosity include reasoning text truncation client_metadata moderation function_call""",
    "Anthropic's SDK and Claude Code": """
        anthropic_version anthropic_beta betas cache_control container context_management inference_geo speed
        thinking output_config diagnostics user_profile_id workspace_id billing_policy compaction fallbacks
        fallback_credit_token resumption server_timeout_minutes thread""",
    "llama.cpp and its web UI": """
        cache_prompt id_slot slot_id n_keep n_discard n_ctx n_cache_reuse timings_per_token return_progress
        return_tokens backend_sampling chat_format reasoning_format reasoning_in_content thinking_forced_open
        generation_prompt grammar_triggers preserved_tokens speculative.n_max speculative.n_min speculative.p_min
        speculative.type""",
    "SillyTavern": """
        api_type api_server truncation_length num_ctx add_bos_token skip_special_tokens spaces_between_special_tokens
        include_reasoning max_tokens_second sampler_order sampler_priority temperature_last trim_stop streaming""",
    "Open WebUI": """
        chat_id session_id id parent_id features variables files tool_ids tool_servers filter_ids background_tasks
        model_item keep_alive stream_response function_calling""",
    "LangChain, LiteLLM, lm-eval and vLLM's clients": """
        prompt messages stream_options tools tool_choice parallel_tool_calls add_special_tokens request_id priority
        cache_salt""",
}
_ROUTINE = frozenset(
    name for names in _ROUTINE_BY_SENDER.values() for name in names.split()
)

# Samplers of other servers, each with the values at which it does nothing or that it has until someone changes it.
_OTHER_SAMPLERS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        (
            "top_a",
            "smoothing_factor",
            "skew",
            "epsilon_cutoff",
            "eta_cutoff",
            "penalty_alpha",
        ),
        (0,),
    ),
    **dict.fromkeys(
        ("no_repeat_ngram_size", "repetition_decay", "rep_pen_decay", "rep_pen_size"),
        (0,),
    ),
    **dict.fromkeys(
        (
            "tfs",
            "tfs_z",
            "smoothing_curve",
            "dynatemp_exponent",
            "guidance_scale",
            "cfg_scale",
        ),
        (1,),
    ),
    **dict.fromkeys(
        (
            "num_beams",
            "length_penalty",
            "encoder_repetition_penalty",
            "encoder_rep_pen",
        ),
        (1,),
    ),
    **dict.fromkeys(
        (
            "dynamic_temperature",
            "dynatemp",
            "dynatemp_mode",
            "early_stopping",
            "penalize_nl",
        ),
        (False,),
    ),
    **dict.fromkeys(
        ("dynatemp_low", "dynatemp_min", "min_temp", "rep_pen_slope"), (0, 1)
    ),
    **dict.fromkeys(("dynatemp_high", "dynatemp_max", "max_temp"), (0, 1, 2)),
    **dict.fromkeys(("banned_tokens", "negative_prompt"), ("", [])),
    "mirostat_tau": (0, 5),
    "mirostat_eta": (0, 0.1),
    "adaptive_decay": (0, 0.9),
}

# Other servers' names for something that we have: our field, and the values that ask for nothing.
_OTHER_NAMES: dict[str, tuple[str, tuple[Any, ...]]] = {
    **dict.fromkeys(
        ("rep_pen_range", "repetition_penalty_range", "penalty_range"),
        ("repeat_last_n", (0, -1)),
    ),
    **dict.fromkeys(
        ("num_predict", "max_length", "max_output_tokens", "max_gen_toks"),
        ("max_tokens", (-1,)),
    ),
    **dict.fromkeys(("sampler_seed", "random_seed"), ("seed", (-1,))),
    **dict.fromkeys(("ban_eos_token", "ignore_eos_token"), ("ignore_eos", (False,))),
    "temp": ("temperature", (1,)),
    "do_sample": ("temperature", (True,)),
    "freq_pen": ("frequency_penalty", (0,)),
    "presence_pen": ("presence_penalty", (0,)),
    "min_length": ("min_tokens", (0,)),
    "dry_sequence_breaker_text": ("dry_sequence_breakers", ("", [])),
    "response_format": ("json_schema", ({"type": "text"},)),
    "n_probs": ("logprobs", (0,)),
    "logprobs": ("n_probs", (0,)),
}


def foreign_notices(body: Json, own: frozenset[str]) -> Iterator[Notice]:
    """`own` holds the keys that the route reads. The work is bounded, however many keys the body has."""
    unknown = 0
    for key, value in body.items():
        if key in own or key in _ROUTINE or value is None:
            continue
        if key in _OTHER_SAMPLERS or key in _OTHER_NAMES:
            yield from _from_another_server(key, body, own)
            continue
        unknown += 1
        if unknown > _MOST_UNKNOWN_KEYS:
            yield Notice(
                "unknown",
                f"only the first {_MOST_UNKNOWN_KEYS} unknown fields were looked at",
            )
            return
        yield from _unknown(key, value, own)


def _from_another_server(key: str, body: Json, own: frozenset[str]) -> Iterator[Notice]:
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
        yield no_effect("unknown", key, "this route has no such field")
    elif (
        body.get(ours) is None
    ):  # SillyTavern sends a value under every server's name for it
        yield no_effect("unknown", key, f"this route has no such field; use {ours}")


def _unknown(key: str, value: object, own: frozenset[str]) -> Iterator[Notice]:
    if nested := _nested_fields(value, own):
        names = ", ".join(nested)
        yield no_effect(
            "unknown",
            show(key),
            f"fields are not read from inside it; move {names} to the top level",
        )
    elif near := _near_name(key, own):
        yield no_effect(
            "unknown", show(key), f"this route has no such field; did you mean {near}?"
        )
    elif value:
        yield no_effect("unknown", show(key), "this route has no such field")


def _nested_fields(value: object, own: frozenset[str]) -> list[str]:
    if not isinstance(value, dict):
        return []
    return sorted(name for name in own if value.get(name) is not None)


def _near_name(key: str, own: frozenset[str]) -> str | None:
    names = _by_letters(own)
    close = difflib.get_close_matches(
        _letters(key[:_LONGEST_COMPARED_NAME]), names, n=1, cutoff=0.75
    )
    return names[close[0]] if close else None


@cache
def _by_letters(own: frozenset[str]) -> dict[str, str]:
    return {_letters(name): name for name in sorted(own)}


def _letters(name: str) -> str:
    """The same for snake case, camel case, capitals and hyphens."""
    return re.sub(r"[-_. ]", "", name).lower()
