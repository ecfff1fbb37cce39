"""What the resolver tells the kernels under `dry_scope: reply`, for each family."""

import pytest

from drystream.model.sampler.dry.settings import BOUNDARY_KEYS
from harness.inputs.chats import assistant, user
from harness.inputs.random_calls import TOOLS, write
from harness.references import plain_dry
from harness.tiny_models.family_models import MODELS
from harness.tiny_models.models import WEATHER
from tests.unit.conftest import chat_job

LOOP = "red fox " * 6


def job_of(model, **fields):
    return chat_job(model, **{"dry_multiplier": 1, "dry_scope": "reply"} | fields)


def is_penalised(job, output):
    """Whether DRY acts anywhere along this output."""
    arguments = {
        "dry_scope": "reply",
        "dry_reply_start": job.reply_scope.start,
        "dry_allowed_length": 6,
    }
    arguments |= zip(BOUNDARY_KEYS, job.reply_scope.boundaries, strict=True)
    # Only the prompt's end is kept, because the plain rule is slow.
    cut = max(job.reply_scope.start - 20, 0)
    history = [*job.prompt[cut:], *output]
    arguments["dry_reply_start"] -= cut
    ends = range(len(history) - len(output), len(history) + 1)
    return any(plain_dry.repeats(history[:end], arguments) for end in ends)


@pytest.mark.parametrize("name", MODELS)
def test_a_loop_is_penalised_in_an_answer_and_not_in_a_call(release, name):
    model = release(name)
    job = job_of(model, tools=TOOLS)
    (parameter, *_) = TOOLS[0]["function"]["parameters"]["properties"]
    call = write(model, [["save", {parameter: LOOP}]])
    assert is_penalised(job, model.tokens([LOOP]))
    assert not is_penalised(job, call.tokens)
    if not model.resolver.facts.boundaries[True].call_closers:
        return  # its calls last until the turn ends
    end_of_message = "<|end|>" * ("harmony" in name or name == "gpt-oss")
    assert is_penalised(
        job, call.tokens + model.tokens([end_of_message, "old hen " * 6])
    )


@pytest.mark.parametrize(
    ("fields", "scope"),
    [
        ({}, "all"),
        ({"grammar": 'root ::= "a"'}, "all"),
        ({"tools": [WEATHER]}, "reply"),
        ({"json_schema": {}}, "reply"),
        ({"response_format": {"type": "json_object"}}, "reply"),
        ({"tools": [WEATHER], "dry_scope": "all"}, "all"),
    ],
)
def test_by_default_the_scope_follows_the_request(tiny, fields, scope):
    job = chat_job(tiny["qwen3"], dry_multiplier=1, **fields)
    assert (job.sampling.dry_scope, bool(job.reply_scope)) == (scope, scope == "reply")


def test_json_is_no_call_in_a_chat_without_tools(release):
    model = release("llama3.1")
    answer = model.tokens([f'{{"name": "{LOOP}"}}'])
    assert is_penalised(job_of(model), answer)
    assert not is_penalised(job_of(model, tools=[WEATHER]), answer)


def test_an_earlier_turn_is_source_and_a_continued_one_is_not(tiny):
    model = tiny["qwen3"]
    turns = [user("Hello"), assistant(LOOP.strip())]
    more = model.tokens([" red fox" * 2])
    assert not is_penalised(job_of(model, messages=[*turns, user("Again")]), more)
    continued = job_of(
        model, messages=turns, continue_final_message=True, add_generation_prompt=False
    )
    assert is_penalised(continued, more)
