"""Other servers' names for our fields."""

import re

import pytest

from drystream import RequestError
from drystream.config import LiveConfig
from drystream.core.sampling import Sampling
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.llama.completion import LlamaRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.dialects.openai.completions import CompletionRequest
from drystream.resolver.resolver import Resolver
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import read_request

STRING = {"type": "string"}


@pytest.fixture
def prepare(tiny):
    def run(fields, schema=LlamaRequest, **defaults):
        body = read_request(schema, fields)
        resolver = Resolver(tiny["qwen3"].resolver.facts, LiveConfig(**defaults))
        with body.naming_errors_as_sent():
            return resolver.prepare(body.to_request())

    return run


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"num_predict": 5}, {"max_tokens": 5}),
        ({"max_length": 5, "n_predict": -1}, {"max_tokens": 5}),
        ({"max_gen_toks": "5", "max_output_tokens": 5}, {"max_tokens": 5}),
        ({"min_length": 2}, {"min_tokens": 2}),
        ({"sampler_seed": 7, "random_seed": 7}, {"seed": 7}),
        ({"temp": 0.5}, {"temperature": 0.5}),
        ({"do_sample": False, "temperature": 0.7}, {"temperature": 0}),
        ({"freq_pen": -1}, {"frequency_penalty": -1}),
        ({"presence_pen": 1}, {"presence_penalty": 1}),
        ({"penalty_range": 512}, {"repeat_last_n": 512}),
        ({"rep_pen_range": 0}, {"repeat_last_n": -1}),
        ({"repetition_penalty_range": 0, "repeat_last_n": 0}, {"repeat_last_n": 0}),
        ({"ignore_eos_token": True, "ignore_eos": False}, {"ignore_eos": True}),
        ({"dry_sequence_breaker_text": "a"}, {"dry_sequence_breakers": ["a"]}),
        ({"banned_tokens": "5, 6"}, {"custom_token_bans": [5, 6]}),
        (
            {"grammar": "", "grammar_string": 'root ::= "a"\n'},
            {"grammar": 'root ::= "a"'},
        ),
        ({"reasoning": {"max_tokens": 5}}, {"reasoning_budget": 5}),
        (
            {"sampler_order": [6, 0, 1, 3, 4, 2, 5]},
            {
                "samplers": "dry;penalties;top_k;top_a;typ_p;top_p;min_p;temp;"
                "smoothing;top_n_sigma;xtc;adaptive_p"
            },
        ),
        ({"mirostat_mode": 2, "mirostat": 2}, {"mirostat": 2}),
        ({"mirostat": True}, {"mirostat": 2}),
        (
            {"min_temp": 0.5, "max_temp": 1.5, "temp_exponent": 2},
            {"temperature": 1, "dynatemp_range": 0.5, "dynatemp_exponent": 2},
        ),
        (
            {"dynatemp_mode": 1, "dynatemp_min": 0, "dynatemp_max": 3},
            {"temperature": 1.5, "dynatemp_range": 1.5},
        ),
        (
            {"dynamic_temperature": False, "dynatemp_high": 2, "temp": 0.5},
            {"temperature": 0.5, "dynatemp_range": 0},
        ),
        (
            {"samplers": "quadratic_sampling;top_k", "smoothing_factor": 1},
            {"samplers": "smoothing;top_k", "smoothing_factor": 1},
        ),
        (
            {"samplers": "temp;smoothing;top_k", "temperature_last": True},
            {"samplers": "top_k;temp;smoothing"},
        ),
        (
            {"sampler_priority": ["tfs", "top_p_top_k", "presence_penalty"]},
            {
                "samplers": "top_k;top_p;penalties;dry;top_n_sigma;typ_p;top_a;min_p;"
                "xtc;temp;smoothing;adaptive_p"
            },
        ),
        ({"samplers": "tk", "temperature_last": True}, {"samplers": "kt"}),
        ({"samplers": "kt", "temperature_last": False}, {"samplers": "kt"}),
    ],
)
@pytest.mark.parametrize("schema", [LlamaRequest, ChatRequest])
def test_it_gives_the_job_that_our_name_does(prepare, schema, theirs, ours):
    assert prepare(theirs, schema) == prepare(ours, schema) != prepare({}, schema)


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (LlamaRequest, {"logprobs": 3}),
        (CompletionRequest, {"n_probs": 3}),
        (ChatRequest, {"n_probs": 3}),
    ],
)
def test_each_name_for_logprobs(prepare, schema, fields):
    assert prepare(fields, schema).jobs[0].logprobs == 3
    assert prepare(dict.fromkeys(fields, 0), schema).jobs[0].logprobs is None


@pytest.mark.parametrize("schema", [LlamaRequest, MessagesRequest])
def test_response_format_is_enforced_on_every_route(prepare, schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": STRING}}
    (job,) = prepare({"response_format": wanted}, schema).jobs
    assert job.constraint.field == "response_format"


def test_temperature_moves_within_the_servers_own_order(prepare):
    for is_last, order in ((True, "min_p temperature"), (False, "temperature min_p")):
        prepared = prepare({"temperature_last": is_last}, samplers="dmt")
        assert prepared.settings["samplers"] == ["dry", *order.split()]
    assert not prepare({"temperature_last": False}, ChatRequest).jobs[0].llama_order


@pytest.mark.parametrize(
    ("schema", "fields", "defaults", "runs"),
    [
        (ChatRequest, {"adaptive_target": 0.5}, {}, True),
        (LlamaRequest, {"adaptive_target": 0.5}, {}, False),
        (LlamaRequest, {"adaptive_target": 0, "samplers": "at"}, {}, True),
        (LlamaRequest, {}, {"adaptive_target": 0.5}, True),
        (ChatRequest, {"adaptive_target": 1}, {}, False),
        (ChatRequest, {"adaptive_target": 0, "sampler_priority": ["top_k"]}, {}, False),
        (ChatRequest, {"adaptive_target": 0, "sampler_order": [5]}, {}, False),
        (ChatRequest, {"adaptive_target": 0}, {"adaptive_target": 0.5}, False),
        (ChatRequest, {"adaptive_target": 1}, {"adaptive_target": 0.5}, False),
    ],
)
def test_when_adaptive_p_runs(prepare, schema, fields, defaults, runs):
    (job,) = prepare(fields, schema, **defaults).jobs
    assert job.sampling.running_stages() == ["adaptive_p"] * runs
    assert job.llama_order or not runs


def test_an_idle_stage_leaves_vllms_order(prepare):
    for fields in ({"adaptive_target": 1}, {"max_temp": 0}, {"adaptive_decay": 1}):
        assert not prepare(fields, ChatRequest).jobs[0].llama_order


BOUNDS = {"min_temp": 0, "max_temp": 4}
SPLIT = {
    "sampler_priority": ["dynamic_temperature", "top_k", "temperature"],
    "top_k": 5,
}


@pytest.mark.parametrize(
    ("fields", "defaults", "stages", "temperature"),
    [
        (BOUNDS, {}, "dynatemp", 2),
        (BOUNDS, {"mirostat": 2}, "temperature mirostat", 0.7),
        ({"dynamic_temperature": False}, {"dynatemp_range": 1}, "temperature", 0.7),
        ({"min_temp": 1, "max_temp": 1}, {"dynatemp_range": 1}, "temperature", 0.7),
        ({"dynatemp": True, "min_temp": 2, "max_temp": 2}, {}, "temperature", 2),
        (SPLIT, {}, "top_k temperature", 0.7),
        (SPLIT | BOUNDS | {"dynamic_temperature": True}, {}, "dynatemp top_k", 2),
    ],
)
def test_which_temperature_runs(prepare, fields, defaults, stages, temperature):
    (job,) = prepare(fields | {"temperature": 0.7}, **defaults).jobs
    assert job.sampling.running_stages() == stages.split()
    assert job.sampling.temperature == temperature


def test_a_reply_is_greedy_only_by_a_stage_that_runs():
    assert Sampling(temperature=0).is_greedy
    assert Sampling(top_k=1).is_greedy
    assert not Sampling(temperature=0, dynatemp_range=1).is_greedy
    assert not Sampling(top_k=1, mirostat=2).is_greedy


def test_function_call_chooses_among_tools(prepare):
    tools = {"tools": [WEATHER]}
    named = {"type": "function", "function": {"name": "weather"}}
    for theirs, ours in (({"name": "weather"}, named), ("none", "none")):
        assert (
            prepare(tools | {"function_call": theirs}, ChatRequest)
            == prepare(tools | {"tool_choice": ours}, ChatRequest)
            != prepare(tools, ChatRequest)
        )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dry_scope": "replyy"}, 'dry_scope: .*not "replyy"'),
        ({"min_temp": 2, "max_temp": 1}, "min_temp: the lower bound, 2, is over"),
        ({"smoothing_factor": 1, "smoothing_curve": 0.5}, "smoothing_curve: .*0.5"),
        ({"dry_trace": "verbose"}, 'dry_trace: .*not "verbose"'),
        ({"banned_strings": '["a", b]'}, "banned_strings: .* is not a JSON array"),
        ({"banned_strings": "a\nb"}, "banned_strings: .* has several lines"),
        ({"bad_words": ["a", 5]}, "bad_words: a phrase is a string, not 5"),
        ({"bad_words": ["a" * 2000]}, "bad_words: .*max_banned_string_bytes"),
        ({"reasoning_budget": "high"}, 'reasoning_budget: .*not "high"'),
        ({"thinking_token_budget": -2}, "thinking_token_budget: .*not -2"),
        ({"thinking": {"budget_tokens": True}}, r"thinking\.budget_tokens: "),
        ({"thinking": {"type": "enabeld"}}, r'thinking\.type: .*not "enabeld"'),
        ({"reasoning": {"effort": "hgih"}}, r'reasoning\.effort: "hgih" is not one'),
        ({"custom_token_bans": "x,5"}, r'custom_token_bans\[0\]: .*not "x"'),
        ({"custom_token_bans": "5,99999999"}, "custom_token_bans: token ID 99999999"),
        ({"custom_token_bans": list(range(5000))}, "custom_token_bans: .*max_logit"),
        ({"custom_token_bans": "5," * 2**17}, "custom_token_bans: it has more than"),
        ({"grammar_string": 5}, "grammar_string: .*not 5"),
        ({"grammar": "a", "grammar_string": "b"}, "grammar_string: .* its synonym"),
        ({"grammar_string": "a", "json_schema": STRING}, "grammar_string: it cannot"),
        ({"sampler_order": [7]}, "sampler_order: 7 is not a stage's number"),
        ({"sampler_priority": ["top_q"]}, 'sampler_priority: "top_q" is not one'),
        ({"temp": 0.5, "temperature": 1}, "temp: it is 0.5, but its synonym"),
        ({"cache_salt": ""}, "cache_salt: "),
        (
            {"response_format": {"type": "text", "schema": STRING}},
            "response_format: it has a schema, but its type is text",
        ),
        (
            {"response_format": {"schema": STRING}, "json_schema": {"type": "null"}},
            "response_format: its schema differs from that in json_schema",
        ),
        (
            {"include_reasoning": False, "reasoning_format": "none"},
            "include_reasoning: reasoning_format none would show",
        ),
        (
            {"reasoning": {"exclude": True}, "dry_trace": True},
            r"reasoning\.exclude: dry_trace",
        ),
        ({"function_call": {"name": "absent"}}, 'function_call: "absent" is not among'),
    ],
)
def test_a_value_that_cannot_be_used_is_refused_as_it_was_sent(
    prepare, fields, message
):
    with pytest.raises(RequestError) as raised:
        prepare(fields, ChatRequest)
    assert re.match(message, str(raised.value))
