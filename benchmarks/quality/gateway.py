"""The gateway's loop detector, for prompts that are already in SmolLM2's format."""

from array import array
from dataclasses import replace

from drystream.config import Config
from drystream.core.messages import Chat, Request
from drystream.core.token_bytes import TokenBytes
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from harness.inputs.chats import user
from harness.inputs.replay import Replay
from harness.tiny_models.models import TEMPLATES

_TEXT = {"type": "string"}
_WRITE_FILE = {
    "type": "function",
    "function": {
        "name": "write_file",
        "parameters": {
            "type": "object",
            "properties": {"path": _TEXT, "content": _TEXT},
        },
    },
}


class Gateway:
    def __init__(self, model):
        # SmolLM2's own template has no calls, so it would have no family.
        template = str(TEMPLATES / "qwen3.jinja")
        config = Config(model=model, family="qwen3", chat_template_file=template)
        self._resolver = Resolver(ModelFacts(config), config)
        self._token_bytes = TokenBytes(self._resolver.facts.token_table())

    def replay(self, text, prompt, max_tokens):
        """A choice under `dry_scope: reply` and `on_loop: recover`."""
        sampling = {
            "temperature": 0,
            "max_tokens": max_tokens,
            "dry_multiplier": 0.8,
            "dry_scope": "reply",
            "on_loop": "recover",
        }
        chat = Chat([user(text)], [_WRITE_FILE])
        prepared = self._resolver.prepare(Request(chat, sampling))
        (job,) = prepared.jobs
        scope = job.reply_scope._replace(start=len(prompt))
        job = replace(job, prompt=array("i", prompt), reply_scope=scope)
        return Replay(replace(prepared, jobs=[job]), self._token_bytes)

    def finds_loop(self, text, tokens, prompt_length):
        replay = self.replay(text, tokens[:prompt_length], len(tokens))
        replay.add(tokens[prompt_length:], last=True)
        return bool(replay.loops)
