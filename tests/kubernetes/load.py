"""A steady load of greedy streams, and the count of those that failed or changed."""

import threading
import time
from dataclasses import dataclass, field
from itertools import pairwise

import httpx

from harness.servers.server import sse_events
from harness.tiny_models import models

KEY = {}
"""The header with the key that the chart has generated. `Release` keeps it current."""
_LETTERS = [
    models.sentencepiece_tokenizer().token_to_id(letter)
    for letter in "abcdefghijklmnopqrstuvwxyz"
]
_BODY = {
    "prompt": "Hello world",
    "max_tokens": 30,
    "temperature": 0,
    "logit_bias": dict.fromkeys(_LETTERS, 50),
    "stream": True,
}
_SECONDS_AFTER_A_FAILURE = 1


def right_text(folder):
    """What Hugging Face's own implementation of the model replies."""
    import torch
    from transformers import LlamaForCausalLM

    model, tokenizer = (
        LlamaForCausalLM.from_pretrained(folder),
        models.sentencepiece_tokenizer(),
    )
    tokens = tokenizer.encode(_BODY["prompt"]).ids
    for _ in range(_BODY["max_tokens"]):
        logits = model(torch.tensor([tokens])).logits[0, -1]
        tokens.append(_LETTERS[logits[_LETTERS].argmax()])
    return "".join(map(tokenizer.id_to_token, tokens[-_BODY["max_tokens"] :]))


@dataclass
class Reply:
    text: str = ""
    failure: str | None = None
    times: list[float] = field(default_factory=lambda: [time.monotonic()])
    """When it was asked for, and when each event came."""

    @property
    def longest_pause(self):
        return max(
            (later - earlier for earlier, later in pairwise(self.times)), default=0
        )


def read_stream(client, model=None):
    reply = Reply()
    try:
        with client.stream(
            "POST", "/v1/completions", json=_BODY | {"model": model}, headers=KEY
        ) as response:
            if response.is_error:
                raise ValueError(f"{response.status_code}: {response.read().decode()}")
            _read_events(response, reply)
    except (httpx.HTTPError, ValueError) as error:
        reply.failure = f"{time.strftime('%X')} {error!r}"
    return reply


def _read_events(response, reply):
    finish_reason = None
    for event in sse_events(response.iter_lines()):
        reply.times.append(time.monotonic())
        if "error" in event:
            raise ValueError(event["error"])
        for choice in event["choices"]:
            reply.text += choice["text"]
            finish_reason = choice["finish_reason"]
    if finish_reason != "length":
        raise ValueError(f"the stream ended with {finish_reason}")


class Load:
    """Each client keeps its connection, as an SDK or an ingress does.

    None ever tries a request again.
    """

    def __init__(self, url, clients=3, model=None):
        self.replies = []
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._ask, args=(url, model))
            for _ in range(clients)
        ]

    def _ask(self, url, model):
        with httpx.Client(base_url=url, timeout=300) as client:
            while not self._stopping.is_set():
                reply = read_stream(client, model)
                self.replies.append(reply)
                if reply.failure:
                    time.sleep(_SECONDS_AFTER_A_FAILURE)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
            time.sleep(1)  # out of step, so that at any moment some stream is under way
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
