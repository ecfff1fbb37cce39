"""`chat_template_file`, and `chat_template_text`, in which it travels."""

import codecs
import json
import re
import shutil
from unittest import mock

import pytest

from drystream import ConfigError, app
from drystream.cli import remote
from drystream.config import Config, load_config, validate
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import ModelFiles, pin
from harness.servers.server import run_command

TEMPLATE = (
    "{% for message in messages %}\n<｜User｜>{{ message.content }}\n{% endfor %}\n"
)
FROM_WINDOWS = codecs.BOM_UTF8 + TEMPLATE.replace("\n", "\r\n").encode()


@pytest.fixture
def model(tiny):
    return str(tiny["pieces"].folder)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "chat.jinja"
    path.write_bytes(TEMPLATE.encode())
    return path


def template_of(config):
    return ModelFacts(config).template.source


def test_check_shows_the_files_template(model, file):
    result = run_command(
        "check", "--json", "--model", model, "--chat-template-file", file
    )
    assert json.loads(result.stdout)["chat_template"] == TEMPLATE


def test_it_replaces_both_of_the_models_templates_unread(model, file, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_bytes(b"\xff")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
    config = Config(model=str(folder), chat_template_file=str(file))
    for files in (ModelFiles.load(config), ModelFiles.load(pin(config))):
        assert (files.chat_template, files.tool_template) == (TEMPLATE, "")


@pytest.mark.parametrize("name", ["chat.jinja", "~/chat.jinja"])
def test_files_as_people_save_and_name_them(model, file, monkeypatch, name):
    clean = pin(Config(model=model, chat_template_file=str(file)))
    file.write_bytes(FROM_WINDOWS)
    monkeypatch.chdir(file.parent)
    monkeypatch.setenv("HOME", str(file.parent))
    assert pin(Config(model=model, chat_template_file=name)) == clean


def test_text_is_taken_as_its_file_would_be(model):
    assert (
        template_of(Config(model=model, chat_template_text=FROM_WINDOWS.decode()))
        == TEMPLATE
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (codecs.BOM_UTF8 + b"\r\n", "the file is empty"),
        (b"caf\xe9", "not UTF-8"),
        (TEMPLATE.encode("utf-16"), "not UTF-8"),
        (b"a\r\n{% if %}", "line 2: Expected an expression"),
        (b"{{ messages | misspelt }}", "line 1: No filter named 'misspelt'"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(model, file, content, cause):
    file.write_bytes(content)
    with pytest.raises(
        ConfigError, match=f"chat_template_file {re.escape(str(file))}: .*{cause}"
    ):
        pin(Config(model=model, chat_template_file=str(file)))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.jinja", "No such file"),
        ("~no-such-user/chat.jinja", "No such file"),
        ("folder", "Is a directory"),
    ],
)
def test_a_path_that_is_no_file_is_named_with_the_cause(
    model, tmp_path, monkeypatch, name, cause
):
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(
        ConfigError, match=re.escape(f"chat_template_file {tmp_path / name}: {cause}")
    ):
        pin(Config(model=model, chat_template_file=name))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"chat_template_text": " \n"}, "the template is empty"),
        (
            {"chat_template_text": "a", "chat_template_file": "a.jinja"},
            "chat_template_file is set too",
        ),
    ],
)
def test_bad_text_is_refused(args, cause):
    with pytest.raises(ConfigError, match=f"args: chat_template_text: {cause}"):
        validate(Config, args, "args")


def test_a_higher_source_replaces_either_key(tmp_path):
    settings = tmp_path / "drystream.yaml"
    settings.write_text("chat_template_text: a")
    config = load_config({}, {"DRYSTREAM_CHAT_TEMPLATE_FILE": "b.jinja"}, settings)
    assert (config.chat_template_file, config.chat_template_text) == ("b.jinja", None)


def test_replicas_keep_the_text_that_the_builder_read(model, file):
    with mock.patch.object(app, "bind") as bind:
        app.build({"model": model, "chat_template_file": str(file)})
    file.write_text("edited")
    config, _ = bind.call_args.args
    assert template_of(Config(**config.engine_settings())) == TEMPLATE


def test_a_cluster_needs_no_copy_of_the_file(model, file):
    typed = Config(model=model, chat_template_file=str(file))
    with mock.patch.object(remote, "ServeSubmissionClient") as client_class:
        client = client_class.return_value
        client.get_serve_details.return_value = {"applications": {}}
        client.deploy_applications.side_effect = OSError("far enough")
        with pytest.raises(ConfigError, match="far enough"):
            remote.deploy(typed, pin(typed), "http://127.0.0.1:8265")
    file.unlink()
    (application,) = client.deploy_applications.call_args.args[0]["applications"]
    assert template_of(pin(validate(Config, application["args"], "args"))) == TEMPLATE


def test_replicas_with_another_template_are_told_apart():
    """Or a new gateway could keep the markers of an old resolver."""
    assert (
        len({Config(chat_template_text=text).identity for text in (None, "a", "b")})
        == 3
    )
