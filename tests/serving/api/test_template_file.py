from harness.clients import replies


def test_the_server_uses_the_file_and_not_the_models_template(qwen3):
    template = qwen3.props()["chat_template"]
    assert template == (qwen3.folder / "replacement.jinja").read_text()
    assert template != (qwen3.model.folder / "chat_template.jinja").read_text()
    assert qwen3.post("/apply-template", messages=replies.HELLO)["prompt"].endswith(
        "<|im_start|>assistant\n"
    )
