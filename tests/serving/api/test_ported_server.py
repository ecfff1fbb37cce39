"""What `--served-model-name` and `--default-chat-template-kwargs` do over HTTP."""

from harness.clients import replies


def test_every_served_name_is_listed_and_replies_carry_the_first(qwen3):
    listed = qwen3.http.get("/v1/models").json()["data"]
    assert [entry["id"] for entry in listed] == ["tiny", "tiny-latest"]
    assert [entry.get("alias_of") for entry in listed] == [None, "tiny"]
    assert {entry["root"] for entry in listed} == {str(qwen3.model.folder)}
    assert qwen3.http.get("/v1/models/tiny-latest").json() == listed[1]
    reply = qwen3.post("/v1/completions", model="tiny-latest", prompt="a", max_tokens=1)
    assert reply["model"] == "tiny"


def test_a_request_gets_the_servers_template_variables_under_its_own(qwen3):
    def prompt(**variables):
        chat = {"messages": replies.HELLO, "chat_template_kwargs": variables}
        reply = qwen3.post("/v1/chat/completions", **chat, max_tokens=1)
        assert not reply.get("warnings")
        text = qwen3.post("/apply-template", **chat)["prompt"]
        tokens = qwen3.post("/tokenize", content=text)["tokens"]
        assert reply["usage"]["prompt_tokens"] == len(tokens)
        return text

    assert qwen3.props()["chat_template_kwargs"] == {"motto": "Be brief."}
    assert prompt(shows_motto=True).startswith("Be brief.<|im_start|>")
    assert prompt(shows_motto=True, motto="Go on.").startswith("Go on.<|im_start|>")
