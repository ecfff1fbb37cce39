"""Requests that are sent now and read later, or never."""

import http.client
import json
import select
from contextlib import ExitStack, contextmanager

from drystream.config.keys import key_digest


def key_flags(keys):
    """Each key is its own name."""
    entries = {name: {"sha256": key_digest(name)} | own for name, own in keys.items()}
    return ["--api-keys", json.dumps(entries)]


class SentRequest:
    def __init__(self, server, key, route, body):
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, 120)
        headers = {"x-api-key": key} if key else {}
        self._connection.request("POST", route, json.dumps(body), headers)
        self._response = None

    @property
    def is_answered(self):
        if self._response:
            return True
        return bool(select.select([self._connection.sock], [], [], 0)[0])

    @property
    def response(self):
        """A stream's begins when an engine has taken all its choices."""
        self._response = self._response or self._connection.getresponse()
        return self._response

    def json(self):
        return json.loads(self.response.read())

    def close(self):
        if self._response:
            self._response.close()
        self._connection.close()


@contextmanager
def sending(server):
    """Gives a function that sends a request. At the end, all their clients leave."""
    with ExitStack() as stack:

        def send(key, route="/v1/completions", **body):
            default = {} if "messages" in body else {"prompt": "a"}
            request = SentRequest(server, key, route, default | body)
            stack.callback(request.close)
            return request

        yield send


def endless(server, n=1, pause=0.02):
    return {"stream": True} | server.say("a", n=n, repeat=True, pause=pause)


def answered(requests):
    return [request for request in requests if request.is_answered]


def queued_for_the_model(server):
    """One for each key may be missing, while it claims a place."""
    return server.metric("ray_serve_deployment_queued_queries", deployment="model")
