"""The templates that we ship for DeepSeek, beside vLLM's encoders for those models."""

import json
import random
from functools import cache

import pytest
from transformers import TokenizersBackend

from drystream.core.messages import Chat
from harness.inputs.chats import assistant, call, chat_template, result, user
from harness.inputs.random_calls import TOOLS, WORDS, random_calls
from harness.tiny_models.models import sentencepiece_tokenizer

pytestmark = pytest.mark.full  # it imports vLLM

EFFORTS = {
    "deepseek-v3.2": [],
    "own-deepseek-v4": ["minimal", "low", "medium", "high", "xhigh", "max"],
    "deepseek-v4.1": ["low", "high", "xhigh", "max", 30],
}


@cache
def vllm_encoder(name):
    from vllm.tokenizers import deepseek_v4, deepseek_v32, deepseek_v41

    wrap = {
        "deepseek-v3.2": deepseek_v32.get_deepseek_v32_tokenizer,
        "own-deepseek-v4": deepseek_v4.get_deepseek_v4_tokenizer,
        "deepseek-v4.1": deepseek_v41.get_deepseek_v41_tokenizer,
    }[name]
    return wrap(TokenizersBackend(tokenizer_object=sentencepiece_tokenizer()))


def in_vllms_form(message):
    calls = [
        call(each["id"], function["name"], json.dumps(function["arguments"]))
        for each in message.get("tool_calls", [])
        for function in [each["function"]]
    ]
    thought = {"reasoning": message.get("reasoning_content")}
    return message | thought | ({"tool_calls": calls} if calls else {})


def random_chat(chance, name):
    def text():
        return "".join(["a", *chance.choices(WORDS, k=3), "z"])

    tools = chance.choice([[], TOOLS])
    messages = [{"role": "system", "content": text()}] * chance.randrange(2)
    for turn in range(chance.randint(1, 3)):
        if turn:
            messages.append(assistant(text(), thought=text()))
        messages.append(user(text()))
        for _ in range(chance.randrange(3) if tools else 0):
            calls = [
                call(f"call{len(messages)}-{index}", *each)
                for index, each in enumerate(random_calls(chance, WORDS, 3))
            ]
            remark = chance.choice(["", text()])
            results = [result(each["id"], text()) for each in calls]
            if name != "deepseek-v3.2":  # whose encoder would give them to other calls
                chance.shuffle(results)
            messages += [assistant(remark, *calls, thought=text()), *results]
    switch = chance.choice([{}, {"enable_thinking": True}, {"enable_thinking": False}])
    efforts = [{"reasoning_effort": each} for each in EFFORTS[name]]
    return Chat(messages, tools, template_kwargs=switch | chance.choice([{}, *efforts]))


@pytest.mark.parametrize("name", EFFORTS)
def test_a_prompt_is_the_one_that_vllm_builds(name):
    chance = random.Random(name)
    for _ in range(300):
        chat = random_chat(chance, name)
        expected = vllm_encoder(name).apply_chat_template(
            list(map(in_vllms_form, chat.messages)),
            chat.tools,
            tokenize=False,
            **chat.template_kwargs,
        )
        assert chat_template(name).render(chat) == expected, chat.template_kwargs
