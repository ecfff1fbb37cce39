"""A release's chat encoder by itself, and the messages of a tool loop."""

import json
from functools import cache

from drystream.resolver.chat.encoder import ChatEncoder
from drystream.resolver.chat.template import ChatTemplate
from drystream.resolver.tokenizer.vocabulary import Vocabulary
from harness.tiny_models.family_models import MODELS, template_of
from harness.tiny_models.models import sentencepiece_tokenizer


def control_names(name):
    release = MODELS[name]
    names = [
        release.begin,
        *release.ends,
        *release.special,
        *release.ordinary,
        "<|im_start|>",
    ]
    return [name for name in dict.fromkeys(names) if name]


def named_tokens(name):
    return {"bos_token": MODELS[name].begin or "", "eos_token": MODELS[name].ends[0]}


@cache
def chat_template(name):
    return ChatTemplate(template_of(name), "", named_tokens(name))


def encoder_for(template, controls, echoed=()):
    """A vocabulary of a few hundred tokens loads much faster than a tiny model's."""
    tokenizer = sentencepiece_tokenizer()
    tokenizer.add_special_tokens(list(controls))
    vocabulary = Vocabulary(json.loads(tokenizer.to_str()))
    encoder = ChatEncoder(
        vocabulary,
        template,
        set(map(vocabulary.id_of, controls)),
        set(map(vocabulary.id_of, echoed)),
    )
    return encoder, vocabulary


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *calls, thought=""):
    message = {"role": "assistant", "content": text}
    if thought:
        message["reasoning_content"] = thought
    if calls:
        message["tool_calls"] = list(calls)
    return message


def call(call_id, name, arguments):
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def result(call_id, text):
    return {"role": "tool", "content": text, "tool_call_id": call_id}
