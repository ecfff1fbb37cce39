"""Every field of vLLM and of the two SDKs acts, is refused or is named.

Each is sent at a value that asks for something. A field that an upgrade adds fails here
until it has such a value below.
"""

import ast
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from anthropic.types import message_create_params as anthropic
from anthropic.types.beta import message_create_params as anthropic_beta
from openai.types import completion_create_params as openai_completions
from openai.types.chat import completion_create_params as openai_chat
from openai.types.responses import response_create_params as openai_responses
from typing_extensions import is_typeddict

from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.completions import CompletionRequest
from drystream.gateway.dialects.responses.request import ResponsesRequest
from drystream.gateway.http.validation import validate_body
from drystream.resolver.tokenizer.vocabulary import FramePiece
from harness.inputs.chats import user
from harness.servers import gpu_build
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import resolver_for

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"

CANNOT_CHANGE_A_REPLY = {
    # Labels of the caller.
    *("user", "safety_identifier", "session_id", "user_profile_id", "workspace_id"),
    *("metadata", "billing_policy"),
    # Hints that only save time.
    *("prompt_cache_key", "prompt_cache_retention", "cache_control", "prediction"),
    # Padding of the stream, and switches for fields that are judged by themselves.
    *("stream_options.include_obfuscation", "betas"),
    # No space is ever put between tokens, and this server has one model.
    *("spaces_between_special_tokens", "model"),
}

SCHEMA = {"type": "json_schema", "schema": {"type": "string"}}
SWITCHED_ON = """
    stream echo store background ignore_eos use_beam_search watermarking
    include_stop_str_in_output continue_final_message return_tokens_as_token_ids
    return_token_ids return_weight_versions return_token_offsets return_prompt_text
    stream_options.include_usage
"""
SWITCHED_OFF = """
    parallel_tool_calls include_reasoning skip_special_tokens add_generation_prompt
    return_mm_kwargs
"""
COUNTS = """
    n best_of seed top_k top_logprobs min_tokens max_tokens max_completion_tokens
    max_output_tokens max_tool_calls thinking_token_budget
    prompt_logprobs priority routed_experts_prompt_start stream_interval
    server_timeout_minutes thinking.budget_tokens
"""
FRACTIONS = """
    temperature top_p min_p frequency_penalty presence_penalty repetition_penalty
    length_penalty
"""
TEXTS = """
    suffix chat_template request_id cache_salt instructions system previous_response_id
    conversation container inference_geo fallback_credit_token prompt_embeds
"""
OBJECTS = """
    audio moderation prompt_cache_options media_io_kwargs mm_processor_kwargs
    kv_transfer_params ec_transfer_params vllm_xargs
    access_programs background_options image storage_routing
    compaction diagnostics resumption thread reasoning.experimental
    thinking.block_binding output_config.task_budget
"""
ASKING = {
    **dict.fromkeys(SWITCHED_ON.split(), True),
    **dict.fromkeys(SWITCHED_OFF.split(), False),
    **dict.fromkeys(COUNTS.split(), 2),
    **dict.fromkeys(FRACTIONS.split(), 0.5),
    **dict.fromkeys(TEXTS.split(), "some text"),
    **{name: {"some": "thing"} for name in OBJECTS.split()},
    **{
        name: [5]
        for name in ("stop_token_ids", "allowed_token_ids", "logprob_token_ids")
    },
    **{name: ["x"] for name in ("stop", "stop_sequences", "bad_words")},
    **{name: [{"a": "b"}] for name in ("documents", "fallbacks", "mcp_servers")},
    **dict.fromkeys(("verbosity", "text.verbosity"), "low"),
    **dict.fromkeys(("reasoning.summary", "reasoning.generate_summary"), "concise"),
    **dict.fromkeys(("response_format", "text.format", "output_config.format"), SCHEMA),
    **dict.fromkeys(("reasoning_effort", "reasoning.effort"), "none"),
    "output_config.effort": "none",
    "repetition_detection": {"max_pattern_size": 1, "min_count": 2},
    "thinking.type": "between_tools",
    "thinking.display": "omitted",
    "reasoning.context": "all_turns",
    "reasoning.mode": "pro",
    "messages": [user("Something else")],
    "input": "Something else",
    "prompt": "Something else",
    "structured_outputs": {"regex": "a+"},
    "logprobs": 1,
    "logit_bias": {"5": 2},
    "chat_template_kwargs": {"enable_thinking": False},
    "tools": [],
    "tool_choice": "required",
    "functions": [WEATHER["function"]],
    "function_call": {"name": "weather"},
    "modalities": ["text", "audio"],
    "web_search_options": {},
    "service_tier": "flex",
    "speed": "fast",
    "truncation": "auto",
    "truncate_prompt_tokens": 1,
    "truncation_side": "right",
    "mm_payload": "none",
    "include": ["message.output_text.logprobs"],
    "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
}
# These ask for something else on one route.
ASKING_ON = {
    (MESSAGES, "tool_choice"): {"type": "any"},
    (CHAT, "add_special_tokens"): True,
    (COMPLETIONS, "add_special_tokens"): False,
}
# And these need other fields around them.
BESIDE = {
    "functions": {"tools": None},
    "stream_options.include_usage": {"stream": True},
    "min_tokens": {"max_tokens": 2},
    "truncation_side": {"truncate_prompt_tokens": 2, "prompt": "Hi there, you"},
}

ROUTES = {
    CHAT: (ChatRequest, {"messages": [user("Hi")], "tools": [WEATHER]}),
    COMPLETIONS: (CompletionRequest, {"prompt": "Hi"}),
    RESPONSES: (
        ResponsesRequest,
        {"input": "Hi", "tools": [{"type": "function", "name": "weather"}]},
    ),
    MESSAGES: (
        MessagesRequest,
        {"messages": [user("Hi")], "tools": [{"name": "weather"}]},
    ),
}
SDKS = [
    (CHAT, openai_chat.CompletionCreateParamsStreaming),
    (COMPLETIONS, openai_completions.CompletionCreateParamsStreaming),
    (RESPONSES, openai_responses.ResponseCreateParamsStreaming),
    (MESSAGES, anthropic.MessageCreateParamsStreaming),
    (MESSAGES, anthropic_beta.MessageCreateParamsStreaming),
]
VLLM = [
    (CHAT, "chat_completion", "ChatCompletionRequest"),
    (COMPLETIONS, "completion", "CompletionRequest"),
]
GROUPS_OF_OPTIONS = ("reasoning", "text", "thinking", "output_config", "stream_options")


def members(kind):
    if is_typeddict(kind):
        return set(get_type_hints(kind))
    return set().union(*map(members, get_args(kind)))


def sdk_fields(parameters):
    for name, kind in get_type_hints(parameters).items():
        if name in GROUPS_OF_OPTIONS:
            yield from (f"{name}.{member}" for member in members(kind))
        else:
            yield name


def vllm_fields(environment, folder, name):
    """From its source, since the GPU build's cannot be imported here."""
    (file,) = environment.glob(
        f"lib/*/site-packages/vllm/entrypoints/openai/{folder}/protocol.py"
    )
    (request,) = [
        node
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef) and node.name == name
    ]
    declared = [each.target.id for each in request.body if type(each) is ast.AnnAssign]
    return {each for each in declared if not each.startswith("_")} - {"stream_options"}


def every_field():
    fields = {(route, name) for route, sdk in SDKS for name in sdk_fields(sdk)}
    for environment in filter(Path.exists, [Path(sys.prefix), gpu_build.VENV]):
        for route, *place in VLLM:
            fields |= {(route, name) for name in vllm_fields(environment, *place)}
    return sorted(fields)


@cache
def resolver_of(server):
    """Its tokenizer has a begin token to add, which the server's lacks."""
    template = str(server.folder / "replacement.jinja")
    resolver = resolver_for(server.model.folder, chat_template_file=template)
    resolver.facts.vocabulary._frame.insert(0, FramePiece(None, 1, 0))
    return resolver


def effect(server, route, body, response):
    """What the engine and the output pipeline are told, and the shape of the reply."""
    request = validate_body(body, ROUTES[route][0]).to_request()
    prepared = resolver_of(server).prepare(request)
    return (
        replace(prepared, settings={}),
        request.prints_special_tokens,
        request.priority,
        set(re.findall(r'"(\w+)":', response.text)),
        "Hi" in response.text,
    )


@pytest.mark.parametrize(("route", "field"), every_field())
def test_it_acts_is_refused_or_is_named(qwen3, route, field):
    if field in CANNOT_CHANGE_A_REPLY:
        value = {"a": "b"} if field == "metadata" else "a"
    else:
        value = ASKING_ON.get((route, field), ASKING.get(field))
        assert value is not None, "give it a value that asks for something"
    plain = ROUTES[route][1] | {"max_tokens": 0} | BESIDE.get(field, {})
    outer, _, inner = field.partition(".")
    asking = plain | {outer: {inner: value} if inner else value}
    if outer in ("max_completion_tokens", "max_output_tokens"):
        del asking["max_tokens"]

    response = qwen3.http.post(route, json=asking)
    if response.status_code != 200:
        message = response.json()["error"]["message"]
        assert re.match(rf"{field}: .*(is not supported|keeps no state)", message)
        return
    is_named = re.search(rf'"(\\")?{field}(\\")?: it had no effect', response.text)
    if field in CANNOT_CHANGE_A_REPLY:
        assert not is_named
    elif not is_named:
        before = effect(qwen3, route, plain, qwen3.http.post(route, json=plain))
        assert effect(qwen3, route, asking, response) != before
