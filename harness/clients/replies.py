"""A reply on any route, streamed or whole, in one comparable form."""

import json

OPENAI_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}
HELLO = [{"role": "user", "content": "Hello"}]
# The least that each generating route needs.
ASKING = {
    "/completion": {"prompt": "Say"},
    "/v1/completions": {"prompt": "Say"},
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/messages": {"messages": HELLO},
    "/v1/responses": {"input": "Hello"},
}


def _reply(content, reasoning, calls, reason):
    return {
        "content": content,
        "reasoning": reasoning,
        "tool_calls": calls,
        "finish_reason": reason,
    }


def completion(server, streamed, **body):
    body = {"prompt": "Say"} | body
    chunks = (
        server.stream("/v1/completions", **body)
        if streamed
        else [server.post("/v1/completions", **body)]
    )
    choices = [chunk["choices"][0] for chunk in chunks]
    return {
        "content": "".join(choice["text"] for choice in choices),
        "finish_reason": choices[-1]["finish_reason"],
    }


def chat(server, streamed, **body):
    route, body = "/v1/chat/completions", {"messages": HELLO} | body
    if streamed:
        return joined_chat(server.stream(route, **body))
    return joined_chat([server.post(route, **body)])


def joined_chat(chunks):
    """Takes a stream's chunks, or a list of one whole reply."""
    choices = [chunk["choices"][0] for chunk in chunks]
    parts = [choice.get("message") or choice["delta"] for choice in choices]
    return _reply(
        "".join(part.get("content") or "" for part in parts),
        "".join(part.get("reasoning_content", "") for part in parts),
        [[name, _parsed(text)] for name, text in joined_calls(parts)],
        choices[-1]["finish_reason"],
    )


def joined_calls(parts):
    """Each call's name and JSON. Only its first piece has an ID and a name."""
    calls = []
    for piece in (piece for part in parts for piece in part.get("tool_calls", [])):
        function = piece["function"]
        assert ("id" in piece) == ("name" in function)
        if "id" in piece:
            calls.append([function["name"], ""])
        assert piece.get("index", len(calls) - 1) == len(calls) - 1
        calls[-1][1] += function["arguments"]
    return calls


def _parsed(arguments):
    """Those of an unfinished call stay a text."""
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def message(server, streamed, **body):
    """Takes the fields of an OpenAI chat request, and asks the Anthropic route."""
    body = to_anthropic({"messages": HELLO, "max_tokens": 200} | body)
    reply = (
        collect_message(server.stream("/v1/messages", **body))
        if streamed
        else server.post("/v1/messages", **body)
    )
    blocks = reply["content"]
    return _reply(
        "".join(block.get("text", "") for block in blocks),
        "".join(block.get("thinking", "") for block in blocks),
        [
            [block["name"], block["input"]]
            for block in blocks
            if block["type"] == "tool_use"
        ],
        OPENAI_REASONS[reply["stop_reason"]],
    )


def collect_message(events):
    """Also checks the order.

    One block is open at a time, between the message's start and its end.
    """
    start, *middle, ending, stop = [
        event for event in events if event["type"] != "ping"
    ]
    assert (start["type"], ending["type"], stop["type"]) == (
        "message_start",
        "message_delta",
        "message_stop",
    )
    blocks, is_open = [], False
    for event in middle:
        assert is_open == (event["type"] != "content_block_start")
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
            arguments = ""
        elif (
            event["type"] == "content_block_delta" and "partial_json" in event["delta"]
        ):
            arguments += event["delta"]["partial_json"]
            blocks[-1]["input"] = _parsed(arguments)
        elif event["type"] == "content_block_delta":
            kind = event["delta"]["type"].removesuffix("_delta")
            blocks[-1][kind] += event["delta"][kind]
        assert event["index"] == len(blocks) - 1
        is_open = event["type"] != "content_block_stop"
    assert not is_open
    return {"content": blocks} | ending["delta"]


def to_anthropic(body):
    def turn(message):
        if message["role"] == "tool":
            result = {
                "type": "tool_result",
                "tool_use_id": message["tool_call_id"],
                "content": message["content"],
            }
            return {"role": "user", "content": [result]}
        uses = [
            {
                "type": "tool_use",
                "id": call["id"],
                "name": function["name"],
                "input": json.loads(function["arguments"]),
            }
            for call in message.get("tool_calls", [])
            for function in [call["function"]]
        ]
        return {"role": message["role"], "content": uses or message["content"]}

    body = dict(
        body,
        messages=list(map(turn, body["messages"])),
        stop_sequences=body.pop("stop", []),
    )
    body.pop("stop", None)
    functions = [tool["function"] for tool in body.get("tools", [])]
    body["tools"] = [
        {
            "name": f["name"],
            "description": f["description"],
            "input_schema": f["parameters"],
        }
        for f in functions
    ]
    if kwargs := body.pop("chat_template_kwargs", None):
        body["thinking"] = (
            {"type": "enabled", "budget_tokens": 1024}
            if kwargs["enable_thinking"]
            else {"type": "disabled"}
        )
    return body


def case_request(case):
    """The request of a line of `streams.jsonl`."""
    request = dict(case["request"])
    if case["route"] == "/v1/completions":
        return request | {"prompt": "Say"}
    after = request.pop("messages_after", [])
    return request | {"messages": HELLO + after}
