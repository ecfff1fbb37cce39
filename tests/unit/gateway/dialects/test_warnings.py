"""Which fields get a warning, from a request's body through a real resolver."""

import random

import numpy as np
import pytest

from drystream.config import LiveConfig
from drystream.core.messages import Request
from drystream.core.sampling import EVERY_PLACE, Sampling
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.llama.completion import LlamaRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.completions import CompletionRequest
from drystream.gateway.dialects.responses.request import ResponsesRequest
from drystream.model.sampler.plan import StageSettings
from drystream.resolver import report
from drystream.resolver.resolver import Resolver
from drystream.resolver.settings.inert import inert_settings
from harness.clients.clients import ROUTINE_FIELDS
from harness.clients.replies import HELLO
from harness.inputs.chats import assistant, call, user
from harness.references import plain_dry, plain_stages
from tests.unit.conftest import read_request, resolver_for

SCHEMAS = [LlamaRequest, CompletionRequest, ChatRequest, MessagesRequest]
TUNED = {
    "dry_multiplier": 0.8,
    "dry_base": 2,
    "top_k": 20,
    "repeat_penalty": 1.1,
    "dry_sequence_breakers": "a",
}


@pytest.fixture
def prepare(tiny):
    def run(fields, schema=LlamaRequest, **defaults):
        body = read_request(schema, fields)
        prepared = Resolver(
            tiny["qwen3"].resolver.facts, LiveConfig(**defaults)
        ).prepare(body.to_request())
        return [
            warning.text for warning in body.warnings(prepared.inert)
        ], prepared.settings

    return run


@pytest.mark.parametrize(
    ("fields", "named", "reason"),
    [
        ({"dry_multipler": 0.8}, '"dry_multipler"', "did you mean dry_multiplier?"),
        ({"temprature": 0}, '"temprature"', "did you mean temperature?"),
        ({"topK": 5}, '"topK"', "did you mean top_k?"),
        ({"MIN-P": 0.1}, '"MIN-P"', "did you mean min_p?"),
        ({"line\nbreak": 1}, r'"line\nbreak"', "no such field"),
        (
            {"extra_body": {"top_k": 5, "dry_base": 2}},
            '"extra_body"',
            "move dry_base, top_k to the top level",
        ),
        (
            {"options": {"temperature": 0}},
            '"options"',
            "move temperature to the top level",
        ),
        ({"tfs": 0.2}, "tfs", "does not have that sampler"),
        ({"mirostat": 2, "dry_multiplier": 0.8}, "dry_multiplier", "mirostat replaces"),
        ({"mirostat_mode": 1, "min_p": 0.1}, "min_p", "mirostat replaces"),
        ({"mirostat_tau": 3}, "mirostat_tau", "mirostat is 0"),
        ({"smoothing_curve": 2}, "smoothing_curve", "smoothing_factor is 0"),
        ({"top_a": 0.2, "samplers": "t"}, "top_a", "samplers leaves out top_a"),
        ({"adaptive_target": 0.5, "samplers": "t"}, "adaptive_target", "leaves out"),
        ({"min_temp": 0.5, "max_temp": 2, "temp": 0.7}, "temp", "the bounds"),
        ({"max_temp": 2, "temp": 0.7, "mirostat": 2}, "max_temp", "mirostat replaces"),
        ({"dynamic_temperature": True}, "dynamic_temperature", "needs two bounds"),
        ({"do_sample": False, "dynatemp_range": 1}, "dynatemp_range", "do_sample"),
        ({"think": False}, '"think"', "no such field"),
        ({"service_tier": "priority"}, "service_tier", "flex is the only tier"),
        ({"store": True}, "store", "does not support it"),
        ({"timings_per_token": True}, "timings_per_token", "does not support it"),
        ({"top_logprobs": 2}, "top_logprobs", "this route does not support it"),
        (
            {"reasoning": {"efort": "low"}},
            '"reasoning.efort"',
            "mean reasoning.effort?",
        ),
        ({"thinking": {"display": "omitted"}}, "thinking.display", "returned whole"),
        ({"rep_pen_range": 512}, "rep_pen_range", "repeat_penalty is 1"),
        ({"do_sample": False, "temp": 0.7}, "temp", "do_sample is false"),
        ({"samplers": "kt", "sampler_order": [5]}, "sampler_order", "samplers gives"),
        (
            {"dry_multiplier": 0.8, "dry_penalty_last_n": 0},
            "dry_multiplier",
            "dry_penalty_last_n is 0",
        ),
        (
            {"dry_multiplier": 0.8, "samplers": ["temperature"]},
            "dry_multiplier",
            "samplers leaves out dry",
        ),
        ({"dry_base": 2}, "dry_base", "dry_multiplier is 0"),
        ({"dry_range": 512}, "dry_range", "dry_multiplier is 0"),
        (
            {"dry_sequence_breakers": ["a"]},
            "dry_sequence_breakers",
            "dry_multiplier is 0",
        ),
        ({"rep_pen": 1.1, "repeat_last_n": 0}, "rep_pen", "repeat_last_n is 0"),
        ({"repeat_last_n": 256}, "repeat_last_n", "repeat_penalty is 1"),
        (
            {"typical": 0.5, "typ_p": 0.5, "samplers": "k"},
            "typical, typ_p",
            "samplers leaves out typ_p",
        ),
        (
            {"temperature": 0, "samplers": "k"},
            "temperature",
            "samplers leaves out temperature",
        ),
        ({"xtc_probability": 0.5, "xtc_threshold": 0.6}, "xtc_probability", "over 0.5"),
        ({"xtc_threshold": 0.2}, "xtc_threshold", "xtc_probability is 0"),
        ({"min_keep": 5, "top_k": 9}, "min_keep", "none of"),
        ({"temperature": 0, "top_p": 0.9}, "top_p", "temperature is 0"),
        ({"temperature": 0.7, "top_k": 1}, "temperature", "top_k is 1"),
        (
            {"temperature": 0, "dry_multiplier": 1, "samplers": "td"},
            "dry_multiplier",
            "temperature is 0",
        ),
    ],
)
@pytest.mark.parametrize("schema", [LlamaRequest, MessagesRequest])
def test_a_field_with_no_effect_is_named_with_the_reason(
    prepare, schema, fields, named, reason
):
    (warning,), _ = prepare(fields, schema)
    assert warning.startswith(f"{named}: ")
    assert reason in warning


@pytest.mark.parametrize(
    "fields",
    [
        {
            "temperature": 0,
            "dry_multiplier": 0.8,
            "repeat_penalty": 1.1,
            "typical_p": 0.5,
            "seed": 3,
        },
        {"temperature": 0, "top_k": 5, "xtc_probability": 1},
        {
            "top_k": -1,
            "top_n_sigma": 0,
            "dry_penalty_last_n": 0,
            "dry_sequence_breakers": [],
            "samplers": [],
        },
        {"top_a": 0, "tfs": 1.0, "dry_multipler": None, "something": {}},
    ],
)
def test_fields_that_act_and_neutral_values_get_none(prepare, fields):
    assert prepare(fields)[0] == []


def test_the_servers_defaults_count(prepare):
    assert prepare({"dry_base": 3}, dry_multiplier=0.8)[0] == []
    assert prepare({"dry_penalty_last_n": 0}, dry_multiplier=0.8)[0] == []
    assert prepare({"dry_base": 3}, dry_base=3)[0] == []
    assert (
        len(
            prepare(
                {"dry_multiplier": 0.8, "dry_penalty_last_n": 0}, dry_multiplier=0.8
            )[0]
        )
        == 1
    )
    assert len(prepare({"dry_multiplier": 0.8}, dry_penalty_last_n=0)[0]) == 1
    assert len(prepare({"min_p": 0.1}, temperature=0)[0]) == 1


@pytest.mark.parametrize("client", ROUTINE_FIELDS)
@pytest.mark.parametrize("defaults", [{}, TUNED])
def test_what_clients_always_send_gets_none(prepare, client, defaults):
    schemas = [LlamaRequest, CompletionRequest] if "SillyTavern" in client else SCHEMAS
    assert [
        prepare(ROUTINE_FIELDS[client], schema, **defaults)[0] for schema in schemas
    ] == [[]] * len(schemas)


def text(**others):
    return {"type": "text", "text": "a"} | others


@pytest.mark.parametrize(
    ("schema", "fields", "named"),
    [
        (LlamaRequest, {"messages": HELLO}, '"messages"'),
        (CompletionRequest, {"tools": [{"name": "a"}]}, '"tools"'),
        (CompletionRequest, {"include_reasoning": False}, "include_reasoning"),
        (CompletionRequest, {"reasoning": {"exclude": True}}, "reasoning.exclude"),
        (CompletionRequest, {"thinking": {"type": "disabled"}}, "thinking.type"),
        (CompletionRequest, {"prompt": "a b c", "num_ctx": 2}, "num_ctx"),
        (ChatRequest, {"stream_options": {"usage": True}}, '"stream_options.usage"'),
        (
            ChatRequest,
            {"messages": [{"role": "user", "txt": "a"}] * 9},
            '"messages[0].txt"',
        ),
        (
            ChatRequest,
            {"messages": [user([text(), text(x=1)])]},
            '"messages[0].content[1].x"',
        ),
        (
            ChatRequest,
            {"messages": [assistant("", call("1", "a", {}) | {"x": 1})]},
            '"messages[0].tool_calls[0].x"',
        ),
        (
            ChatRequest,
            {"tools": [{"function": {"name": "a", "paramters": {"type": "object"}}}]},
            '"tools[0].function.paramters"',
        ),
        (
            ChatRequest,
            {"tools": [{"function": {"name": "a", "defer_loading": True}}]},
            "tools[0].function.defer_loading",
        ),
        (
            ChatRequest,
            {"response_format": {"type": "json_object", "json_schema": {"shema": 1}}},
            '"response_format.json_schema.shema"',
        ),
        (
            ChatRequest,
            {"chat_template_kwargs": {"enable_thinkng": False}},
            '"chat_template_kwargs.enable_thinkng"',
        ),
        (
            ChatRequest,
            {"reasoning_effort": "high", "thinking": {"type": "disabled"}},
            "reasoning_effort",
        ),
        (
            ChatRequest,
            {"reasoning_effort": "high", "reasoning_budget": 0},
            "reasoning_effort",
        ),
        (
            MessagesRequest,
            {"messages": [user([{"type": "text", "content": "a"}])]},
            '"messages[0].content[0].content"',
        ),
        (
            ChatRequest,
            {
                "reasoning_effort": "none",
                "chat_template_kwargs": {"enable_thinking": True},
            },
            "reasoning_effort",
        ),
        (
            ChatRequest,
            {
                "enable_thinking": False,
                "chat_template_kwargs": {"enable_thinking": True},
            },
            "enable_thinking",
        ),
        (
            ChatRequest,
            {"chat_template_kwargs": {"reasoning_effort": "low"}},
            '"chat_template_kwargs.reasoning_effort"',
        ),
        (ChatRequest, {"messages": [user("a") | {"name": "Bob"}]}, "messages[].name"),
        (ChatRequest, {"do_sample": False, "samplers": "k"}, "do_sample"),
        (
            ChatRequest,
            {
                "tools": [{"function": {"name": "a"}}],
                "tool_choice": "required",
                "response_format": {"type": "json_object"},
            },
            "response_format",
        ),
        (
            MessagesRequest,
            {"tool_choice": {"type": "auto", "name": "a"}},
            '"tool_choice.name"',
        ),
        (MessagesRequest, {"system": [text(x=1)]}, '"system[0].x"'),
        (
            MessagesRequest,
            {"tools": [{"name": "a", "parameters": {"a": 1}}]},
            '"tools[0].parameters"',
        ),
        (MessagesRequest, {"tool_choice": {"nme": "a"}}, '"tool_choice.nme"'),
        (MessagesRequest, {"output_config": {"efort": "a"}}, '"output_config.efort"'),
        (
            ResponsesRequest,
            {"input": [user("a") | {"output": "b"}]},
            '"input[0].output"',
        ),
        (ResponsesRequest, {"text": {"formt": {"type": "text"}}}, '"text.formt"'),
        (
            ResponsesRequest,
            {"tools": [{"type": "function", "name": "a", "input_schema": {"a": 1}}]},
            '"tools[0].input_schema"',
        ),
    ],
)
def test_a_key_that_is_not_read_is_named_once_at_any_depth(
    prepare, schema, fields, named
):
    (warning,), _ = prepare(fields, schema)
    assert warning.startswith(f"{named}: it had no effect")


def test_a_tools_unread_keys_stay_out_of_the_prompt():
    function = {"description": "b", "strict": True, "name": "a", "x": 1}
    tool = {"function": function, "cache_control": {"type": "ephemeral"}}
    (shown,) = read_request(ChatRequest, {"tools": [tool]}).to_chat().tools
    assert list(shown) == ["type", "function"]
    assert list(shown["function"]) == ["description", "name"]


@pytest.mark.parametrize(
    "fields", [{"reasoning_effort": "none"}, {"include_reasoning": False}]
)
def test_a_thought_that_cannot_be_found_is_neither_closed_nor_hidden(tiny, fields):
    resolver = resolver_for(
        tiny["qwen3"].folder, chat_template_text="<think>", family="none"
    )
    body = read_request(ChatRequest, fields)
    (warning,) = body.warnings(resolver.prepare(body.to_request()).inert)
    assert warning.text.startswith(f"{next(iter(fields))}: it had no effect")


def test_a_template_that_knows_nothing_of_thinking_says_so(tiny):
    resolver = resolver_for(tiny["qwen3"].folder, chat_template_text="{{ messages }}")
    asked = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    for fields, named in (
        (asked, ["thinking.type", "output_config.effort"]),
        ({"enable_thinking": False}, []),
    ):
        body = read_request(MessagesRequest, fields)
        warnings = body.warnings(resolver.prepare(body.to_request()).inert)
        assert [each.text.partition(":")[0] for each in warnings] == named


@pytest.mark.parametrize(
    "fields", [{}, {"temperature": 0}, {"samplers": "t"}, {"dry_penalty_last_n": 0}]
)
@pytest.mark.parametrize("schema", SCHEMAS)
def test_generation_settings_sent_back_get_none(prepare, schema, fields):
    _, settings = prepare(fields, **TUNED)
    assert prepare(settings, schema, **TUNED)[0] == []


def test_props_sent_back_are_judged_by_what_was_changed(prepare, tiny):
    params = report.props(tiny["qwen3"].resolver)["default_generation_settings"][
        "params"
    ]
    assert prepare(params)[0] == []
    assert (
        len(prepare(params | {"dry_multiplier": 0.8, "dry_penalty_last_n": 0})[0]) == 1
    )


def test_many_unknown_keys_make_a_short_list():
    body = {"x" * 10**6: 1} | dict.fromkeys(map(str, range(1000)), 1)
    warnings = read_request(LlamaRequest, body).warnings({})
    assert len(warnings) == 21
    assert max(len(warning.text) for warning in warnings) < 200


@pytest.mark.parametrize("fields", [{"dry_scope": " Reply"}, {"dry_trace": True}])
def test_a_scope_or_trace_needs_dry(prepare, fields):
    assert prepare(fields)[0] == [
        f"{next(iter(fields))}: it had no effect, because dry_multiplier is 0"
    ]
    assert prepare(fields, dry_multiplier=0.8)[0] == []


def test_leaving_out_the_settings_called_inert_changes_no_probability():
    choices = {
        "temperature": [0, 0.7],
        "top_k": [1, 4],
        "top_p": [0, 0.6],
        "min_p": [0.2],
        "typical_p": [0.4],
        "top_n_sigma": [1.1],
        "min_keep": [3],
        "xtc_probability": [1],
        "xtc_threshold": [0.05, 0.6],
        "repeat_penalty": [3],
        "repeat_last_n": [0, 5],
        "dry_multiplier": [4],
        "dry_allowed_length": [1, 3],
        "top_a": [0.9],
        "dynatemp_range": [0.5],
        "dynatemp_exponent": [2],
        "smoothing_factor": [0.4],
        "smoothing_curve": [5],
        "adaptive_target": [-1, 0.3],
        "mirostat": [0, 0, 1, 2],
        "mirostat_tau": [1.5],
    }

    def probabilities(fields, logits, history):
        sampling = Sampling(**fields)
        numbers = {
            name: value for name, value in sampling if name in StageSettings._fields
        }
        stages = sampling.running_stages()
        preset = plain_stages.Preset(stages, StageSettings(**numbers))
        preset.dry = sampling.model_dump()
        result = plain_stages.sampled_logits(logits, history, preset)
        weights = np.exp(result - result.max())
        return weights / weights.sum()

    rng, found = random.Random(0), 0
    for _ in range(500):
        fields = {
            name: rng.choice(values)
            for name, values in choices.items()
            if rng.random() < 0.4
        }
        fields["samplers"] = rng.sample(EVERY_PLACE, rng.randint(9, 12))
        inert = inert_settings(Request([], fields), Sampling(**fields), Sampling(), [])
        rest = {name: value for name, value in fields.items() if name not in inert}
        logits = np.array(
            [rng.gauss(0, 1) for _ in range(plain_dry.VOCABULARY)], np.float32
        )
        history = plain_dry.random_history(rng, 30)
        expected = probabilities(fields, logits, history)
        np.testing.assert_allclose(
            probabilities(rest, logits, history),
            expected,
            atol=1e-6,
            err_msg=str(fields),
        )
        found += len(inert)
    assert found > 500
