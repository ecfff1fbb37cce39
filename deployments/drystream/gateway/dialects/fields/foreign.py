"""The top-level keys of other servers that we do not read.

Each is harmless, or gets a warning, or is refused. A route that does read one of them
declares it as a field, and these tables then do not apply.
"""

from typing import Any

from drystream.gateway.dialects.fields.base import Lack

_HARMLESS_BY_PURPOSE = {
    "labels of the caller": """
        user metadata client_metadata safety_identifier user_profile_id workspace_id
        billing_policy chat_id session_id api_type api_server anthropic_version
    """,
    "hints that only save time": """
        prompt_cache_key prompt_cache_retention cache_control id_slot slot_id
        n_cache_reuse keep_alive prediction backend_sampling speculative_ngram
        speculative.n_max speculative.n_min speculative.p_min speculative.type
    """,
    "switches for fields that are judged by themselves": "betas anthropic_beta",
    # A raw completion is never split, and no space is ever put between tokens.
    "options with nothing to act on": "reasoning_format spaces_between_special_tokens",
}
HARMLESS = frozenset(" ".join(_HARMLESS_BY_PURPOSE.values()).split())

# In these tables, each key has the values at which it asks for nothing. For a setting
# that only tunes a sampler, those include its usual defaults.
_SAMPLERS: dict[str, tuple[Any, ...]] = {
    "cfg_scale": (1,),
    "early_stopping": (False,),
    "encoder_rep_pen": (1,),
    "encoder_repetition_penalty": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "guidance_scale": (1,),
    "length_penalty": (1,),
    "negative_prompt": (),
    "no_repeat_ngram_size": (0,),
    "num_beams": (1,),
    "penalize_nl": (False,),
    "penalty_alpha": (0,),
    "rep_pen_decay": (0,),
    "rep_pen_size": (0,),
    "rep_pen_slope": (0, 1),
    "repetition_decay": (0,),
    "skew": (0,),
    "tfs": (1,),
    "tfs_z": (1,),
}
_KEEP_EVERY_THOUGHT = {"type": "clear_thinking_20251015", "keep": "all"}
_FEATURES: dict[str, tuple[Any, ...]] = {
    "chat_format": ("Content-only",),
    "context_management": ({"edits": []}, {"edits": [_KEEP_EVERY_THOUGHT]}),
    "include": (["reasoning.encrypted_content"],),  # a thought comes back as it is
    "max_tokens_second": (0,),
    "n_discard": (0,),
    "n_keep": (0,),
    "reasoning_in_content": (False,),
    "return_progress": (False,),
    "return_prompt_text": (False,),
    "return_token_ids": (False,),
    "return_token_offsets": (False,),
    "return_tokens_as_token_ids": (False,),
    "return_weight_versions": (False,),
    "routed_experts_prompt_start": (0,),
    "speed": ("standard",),
    "store": (False,),
    "thinking_forced_open": (False,),
    "timings_per_token": (False,),
    "trim_stop": (True,),
    "truncation": ("disabled",),
    "verbosity": ("medium",),
    "watermarking": (False,),
}
_OF_OTHER_ROUTES: dict[str, tuple[Any, ...]] = {
    "add_bos_token": (True,),
    "include_reasoning": (True,),
    "logprobs": (0,),
    "n_probs": (0,),
    "parallel_tool_calls": (True,),
    "post_sampling_probs": (False,),
    "return_tokens": (False,),
    "tool_choice": ("auto", "none"),
    "top_logprobs": (0,),
}
LACKING = {
    name: Lack(idle_values, reason)
    for table, reason in (
        (_SAMPLERS, "drystream does not have that sampler"),
        (_FEATURES, "drystream does not support it"),
        (_OF_OTHER_ROUTES, "this route does not support it"),
    )
    for name, idle_values in table.items()
}

# A reply without one of these would be of no use to the client.
REFUSED: dict[str, tuple[Any, ...]] = {
    "allowed_token_ids": ([],),
    "audio": ({},),
    "best_of": (1,),
    "chat_template": ("",),
    "echo": (False,),
    "functions": ([],),
    "grammar_lazy": (False,),
    "guided_choice": ([],),
    "guided_grammar": ("",),
    "guided_json": ({},),
    "guided_regex": ("",),
    "image_data": ([],),
    "lora": ([],),
    "mcp_servers": ([],),
    "modalities": (["text"], []),
    "n_indent": (0,),
    "prompt_embeds": ([],),
    "prompt_logprobs": ({},),
    "response_fields": ([],),
    "suffix": ("",),
    "t_max_predict_ms": (0, -1),
    "use_beam_search": (False,),
    "web_search_options": (),
}
