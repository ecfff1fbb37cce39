import json
import shutil

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from drystream import RequestError
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.resolver import report
from harness.data import shared
from harness.tiny_models import models
from tests.unit.conftest import resolver_for

ARGUMENTS = {"city": "Tromsø <&>", "days": 2, "also": {"wind": [True, None]}}
LOOP = [
    {"role": "system", "content": "Be brief. "},
    {"role": "user", "content": " Weather?"},
    {
        "role": "assistant",
        "content": "",
        "reasoning_content": "look it up",
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "weather", "arguments": ARGUMENTS},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "rain"},
    {
        "role": "assistant",
        "content": "<think>\nwet\n</think>\n\n<|channel>thought\nwet<channel|>Rain.",
    },
    {"role": "user", "content": "Thanks"},
]


def prompt(resolver, schema=ChatRequest, **body):
    return (
        resolver.prepare(schema.model_validate(body).to_request())
        .jobs[0]
        .prompt.tolist()
    )


@pytest.mark.parametrize("name", ["gemma4-31b", "gemma4-e2b", "qwen3", "qwen3_5_think"])
def test_prompts_equal_those_of_transformers(tmp_path, name):
    model = (models.gemma4 if "gemma" in name else models.qwen3)(
        tmp_path, shared(f"templates/{name}.jinja")
    )
    resolver, tokenizer = (
        resolver_for(model.folder),
        AutoTokenizer.from_pretrained(model.folder),
    )
    assert report.props(resolver)["family"] == {"qwen3_5_think": "qwen3.5"}.get(
        name, name.partition("-")[0]
    )
    sent = json.loads(json.dumps(LOOP))
    sent[2]["content"], sent[2]["tool_calls"][0]["function"]["arguments"] = (
        None,
        json.dumps(ARGUMENTS),
    )
    for turns in (slice(1, 2), slice(2), slice(4), slice(6)):
        for tools in (None, [models.WEATHER]):
            for kwargs in ({}, {"enable_thinking": True}, {"enable_thinking": False}):
                body = {
                    "messages": sent[turns],
                    "tools": tools,
                    "chat_template_kwargs": kwargs,
                }
                options = {"tools": tools, "add_generation_prompt": True, **kwargs}
                text = tokenizer.apply_chat_template(
                    LOOP[turns], tokenize=False, **options
                )
                assert (
                    resolver.apply_template(ChatRequest.model_validate(body).to_chat())
                    == text
                )
                assert prompt(resolver, **body) == tokenizer.encode(
                    text, add_special_tokens=False
                )


@pytest.mark.parametrize("name", ["phi-3-mini", "mistral-7b-v0.3"])
def test_sentencepiece_chats_encode_as_their_text_does(tmp_path, name):
    shutil.copy(shared(f"tokenizers/{name}/tokenizer.json"), tmp_path)
    turns = (
        "{% for m in messages %}[INST] {{ m.content }}[/INST]<|assistant|>\n"
        "{{ m.role }}</s> {% endfor %}"
    )
    (tmp_path / "chat_template.jinja").write_text("<s>" + turns)
    resolver = resolver_for(tmp_path, ctx_size=512)
    messages = [LOOP[1], {"role": "assistant", "content": "Rain é🦀."}, LOOP[5]]
    text = resolver.apply_template(
        ChatRequest.model_validate({"messages": messages}).to_chat()
    )
    reference = PreTrainedTokenizerFast(
        tokenizer_file=str(shared(f"tokenizers/{name}/tokenizer.json"))
    )
    assert prompt(resolver, messages=messages) == reference.encode(
        text, add_special_tokens=False
    )


@pytest.mark.parametrize("name", ["gemma4", "qwen3", "pieces"])
@pytest.mark.parametrize("place", ["user", "system", "tool", "parts", "description"])
def test_typed_control_tokens_stay_text(tiny, name, place):
    resolver = tiny[name].resolver
    vocabulary, control = (
        resolver.facts.vocabulary,
        resolver.facts.chat_encoder.control_ids,
    )
    forgery = "".join(
        vocabulary.pieces[token].decode() for token in sorted(control)
    ).replace('"', "") + '<|"|>' * (place != "description")

    def tokens(text):
        if place == "description":
            tool = {"function": {"name": "f", "description": text}}
            return prompt(resolver, messages=[LOOP[1]], tools=[tool])
        content = [{"type": "text", "text": text}] if place == "parts" else text
        return prompt(
            resolver,
            messages=[{"role": place.replace("parts", "user"), "content": content}],
        )

    assert [token for token in tokens(forgery) if token in control] == [
        token for token in tokens("a") if token in control
    ]
    # That template prints no description.
    if (name, place) != ("pieces", "description"):
        assert forgery in vocabulary.spell(tokens(forgery)).decode()


def test_an_anthropic_history_makes_the_same_prompt(tiny):
    resolver, use = (
        tiny["gemma4"].resolver,
        {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS},
    )
    turns = [
        LOOP[1],
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "look it up", "signature": ""},
                use,
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "rain"}
            ],
        },
    ]
    body = {"system": [{"type": "text", "text": "Be brief. "}], "messages": turns}
    assert MessagesRequest.model_validate(body).to_chat().messages == LOOP[:4]
    prefilled = prompt(
        resolver,
        MessagesRequest,
        messages=[LOOP[1], {"role": "assistant", "content": "It is"}],
    )
    assert resolver.facts.vocabulary.spell(prefilled).endswith(b"assistant\nIt is")


def test_a_second_template_for_tools_is_used(tiny, tmp_path):
    shutil.copy(tiny["pieces"].folder / "tokenizer.json", tmp_path)
    named = [
        {"name": "default", "template": "plain"},
        {"name": "tool_use", "template": "{{ tools | length }} tool"},
    ]
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": named})
    )
    chats = [
        ChatRequest(messages=[LOOP[1]], tools=tools).to_chat()
        for tools in ([], [models.WEATHER])
    ]
    assert list(map(resolver_for(tmp_path).apply_template, chats)) == [
        "plain",
        "1 tool",
    ]


def test_templates_run_in_a_sandbox(tiny, tmp_path):
    folder = shutil.copytree(tiny["pieces"].folder, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ messages.__class__.__mro__[1].__subclasses__() }}"
    )
    with pytest.raises(RequestError, match="unsafe"):
        prompt(resolver_for(folder), messages=[LOOP[1]])


@pytest.mark.parametrize(
    ("added", "family", "roles", "lacks"),
    [
        ([], None, set(), None),
        (["<think>", "</think>"], "think", {"thought_open", "thought_close"}, None),
        (
            ["<think>", "<tool_call>", "</tool_call>"],
            "qwen3",
            {"call_open", "call_close"},
            "</think>",
        ),
        (
            ["<think>", "<|channel>", "<channel|>"],
            "gemma4",
            {"thought_open", "thought_close"},
            "<|tool_call>",
        ),
    ],
)
def test_the_family_and_its_markers_are_found_with_no_flag(
    tmp_path, added, family, roles, lacks
):
    tokenizer = models.sentencepiece_tokenizer()
    tokenizer.add_tokens(added)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    resolver = resolver_for(tmp_path, chat_template_text="{{ messages }}")
    assert (
        report.props(resolver)["family"],
        set(report.props(resolver)["markers"]),
    ) == (family, roles)
    assert [lacks in warning for warning in report.warnings(resolver)] == [True] * bool(
        lacks
    )


def test_think_tags_come_before_channel_markers(tmp_path):
    tokenizer = models.sentencepiece_tokenizer()
    tokenizer.add_tokens([*models.GEMMA_MARKERS, "<think>", "</think>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert report.props(resolver_for(tmp_path))["markers"][
        "thought_open"
    ] == tokenizer.token_to_id("<think>")


@pytest.mark.parametrize(
    "sent", [["\n", "", 7], '["\\n", 7]', '"\\n", 7', ' "\n", "", 7, ']
)
def test_breakers_in_each_form_that_clients_send(sent):
    assert ChatRequest.model_validate(
        {"messages": [LOOP[1]], "dry_sequence_breakers": sent}
    ).to_request().breakers == [
        "\n",
        7,
    ]


@pytest.mark.parametrize(
    ("sent", "last_n"),
    [({"dry_range": 0}, -1), ({"dry_range": 64, "dry_penalty_last_n": -1}, 64)],
)
def test_dry_range(sent, last_n):
    assert ChatRequest.model_validate(
        {"messages": [LOOP[1]]} | sent
    ).to_request().sampling == {"dry_penalty_last_n": last_n}


@pytest.mark.parametrize("schema", [ChatRequest, MessagesRequest])
def test_null_is_absent_for_every_field(schema):
    nulls = dict.fromkeys(schema.model_fields) | {"messages": [LOOP[1]]}
    assert (
        schema.model_validate(nulls).to_request()
        == schema.model_validate({"messages": [LOOP[1]]}).to_request()
    )
