"""What becomes of those of vLLM's flags that we have no setting for."""

from fnmatch import fnmatch

ALREADY_SO = {
    "disable_uvicorn_access_log": True,
    "enable_auto_tool_choice": True,
    "enable_prompt_tokens_details": True,
    "enable_request_id_headers": True,
    "scheduling_policy": "priority",
    "tool_strict_level": "auto",
}
"""At these values, a flag asks for what drystream always does."""

WITHOUT_EFFECT = {
    "chat_template_content_format": "the template's own form of content is detected",
    "disable_access_log_for_endpoints": "no access log is printed",
    "max_log_len": "no prompt is logged",
    "media_io_kwargs": "drystream decodes the images itself",
    "scheduling_policy": "requests are ordered by their priority and key",
    "uvicorn_log_level": "Ray Serve runs the HTTP server",
}
"""These only get a warning, since no reply is the worse for it."""

_NO_PLUGINS = (
    "drystream has parsers of its own and detects which one fits; "
    "leave out the plugin and its parser's name"
)
_NOT_LOGGED = "prompts and replies are never logged; trace the requests instead"
_NO_EMBEDDINGS = "no route takes embeddings as input"
_ALL_OF_CORS = "allowed_origins is the only setting for CORS"
# An engine argument is here if only vLLM's HTTP server would act on it.
_REASONS = {
    "*_parser_plugin": _NO_PLUGINS,
    "*ssl_*": "drystream serves plain HTTP; end TLS at an ingress or a proxy",
    "allow_credentials": _ALL_OF_CORS,
    "allowed_headers": _ALL_OF_CORS,
    "allowed_methods": _ALL_OF_CORS,
    "allowed_local_media_path": "a request cannot name a file; send a data: URL",
    "collect_detailed_traces": "a trace has the same spans for every request",
    "enable_force_include_usage": "a request asks for it with stream_options",
    "enable_log_outputs": _NOT_LOGGED,
    "enable_log_requests": _NOT_LOGGED,
    "enable_mm_embeds": _NO_EMBEDDINGS,
    "enable_prompt_embeds": _NO_EMBEDDINGS,
    "headless": "Ray places a model's workers; join the node to the Ray cluster",
    "hf_config_path": "config.json is read from the model; use --hf-overrides",
    "hf_token": "the token would be stored with the settings; set HF_TOKEN",
    "io_processor_plugin": "drystream has no /pooling route",
    "middleware": "the gateway loads no code of yours; put a proxy in front of it",
    "root_path": "the routes are at /; let the ingress or proxy remove the prefix",
    "tokens_only": "/v1/completions takes token IDs without it",
    "tool_server": "drystream runs no tools; the client has to run them",
    "tool_strict_level": "only auto and parameter have an equivalent",
    "trust_request_*": "a request cannot change the template or the image processor",
    "uds": "drystream listens on TCP; use --host and --port",
}
ONLY_IN_VLLMS_SERVER = (
    "it sets up vLLM's own HTTP server, which drystream replaces, "
    "and has no equivalent; leave it out"
)


def reason_to_refuse(name: str) -> str | None:
    reasons = (text for pattern, text in _REASONS.items() if fnmatch(name, pattern))
    return next(reasons, None)
