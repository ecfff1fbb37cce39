"""What well-known clients send when their user has changed nothing."""

# SillyTavern 1.19's preset "Neutral", for its API type llama.cpp.
SILLYTAVERN = {
    **dict.fromkeys(("max_new_tokens", "max_tokens", "n_predict", "num_predict"), 2),
    **dict.fromkeys(
        (
            "temperature",
            "top_p",
            "typical_p",
            "typical",
            "tfs",
            "smoothing_curve",
            "guidance_scale",
        ),
        1,
    ),
    **dict.fromkeys(
        ("repetition_penalty", "rep_pen", "repeat_penalty", "rep_pen_slope", "n"), 1
    ),
    **dict.fromkeys(
        (
            "min_p",
            "top_k",
            "top_a",
            "skew",
            "smoothing_factor",
            "nsigma",
            "top_n_sigma",
            "min_keep",
        ),
        0,
    ),
    **dict.fromkeys(
        (
            "frequency_penalty",
            "presence_penalty",
            "rep_pen_range",
            "repetition_penalty_range",
        ),
        0,
    ),
    **dict.fromkeys(
        (
            "repeat_last_n",
            "dry_multiplier",
            "dry_penalty_last_n",
            "xtc_probability",
            "min_tokens",
        ),
        0,
    ),
    **dict.fromkeys(("mirostat", "mirostat_mode", "max_tokens_second"), 0),
    **dict.fromkeys(
        ("add_bos_token", "skip_special_tokens", "include_reasoning", "cache_prompt"),
        True,
    ),
    **dict.fromkeys(("ban_eos_token", "ignore_eos"), False),
    **dict.fromkeys(("custom_token_bans", "negative_prompt", "grammar"), ""),
    **dict.fromkeys(("truncation_length", "num_ctx"), 8192),
    "stop": ["\nUser:"],
    "stopping_strings": ["\nUser:"],
    "banned_strings": [],
    "logit_bias": [],
    "dry_allowed_length": 2,
    "dry_base": 1.75,
    "dry_sequence_breakers": ["\n", ":", '"', "*"],
    "samplers": (
        "penalties;dry;top_n_sigma;top_k;typ_p;tfs_z;typical_p;xtc;"
        "top_p;min_p;temperature"
    ),
    "mirostat_tau": 5,
    "mirostat_eta": 0.1,
    "xtc_threshold": 0.1,
    "adaptive_target": -0.01,
    "adaptive_decay": 0.9,
    "api_type": "llamacpp",
    "api_server": "http://127.0.0.1:8000",
}

# These are model-written, in the forms that the clients are known to send.
ROUTINE_FIELDS = {
    "SillyTavern": SILLYTAVERN,
    "SillyTavern, deterministic": SILLYTAVERN
    | {"temperature": 0, "top_p": 0, "top_k": 1, "do_sample": False},
    "SillyTavern, seeded": SILLYTAVERN
    | {"seed": 5, "sampler_seed": 5, "logprobs": 1, "n_probs": 1},
    "llama.cpp's web UI": {
        "samplers": "edkypmxt",
        "temperature": 0.8,
        "top_k": 40,
        "top_p": 0.95,
        "min_p": 0.05,
        "dynatemp_range": 0,
        "dynatemp_exponent": 1,
        "xtc_probability": 0,
        "xtc_threshold": 0.10000000149011612,
        "repeat_last_n": 64,
        "dry_multiplier": 0,
        "dry_base": 1.75,
        "dry_penalty_last_n": -1,
        "reasoning_format": "auto",
    },
    "Claude Code": {
        "metadata": {"user_id": "a"},
        "context_management": {
            "edits": [{"type": "clear_thinking_20251015", "keep": "all"}]
        },
        "temperature": 1,
    },
    "Codex": {
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "a",
    },
    "lm-eval": {"temperature": 0, "seed": 1234, "stop": ["Question:"], "echo": False},
    "LangChain": {
        "temperature": 0,
        "top_p": 1,
        "frequency_penalty": 0,
        "n": 1,
        "logit_bias": {},
        "seed": None,
    },
    "LiteLLM": {
        "user": "a",
        "extra_body": {},
        "stream_options": {"include_usage": True},
    },
}
