"""Models, tokenizers and adapters in buckets on loopback, short of an engine."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

from drystream import ConfigError
from drystream.config import Config, validate
from drystream.core.hub import fetch, fetch_adapter
from drystream.resolver.adapters import all_resolvers
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import ModelFiles, pin
from harness.servers import object_storage
from harness.servers.server import free_port, run_command
from harness.tiny_models.adapters import adapter

_prefixes = (f"team/{number}" for number in itertools.count())
only_s3 = pytest.mark.parametrize("server", ["s3"], indirect=True)
only_gcs = pytest.mark.parametrize("server", ["gcs"], indirect=True)


@pytest.fixture(scope="module", params=["s3", "gcs"])
def server(request):
    with getattr(object_storage, request.param)() as started:
        yield started


@pytest.fixture(autouse=True)
def bucket(server, monkeypatch, tmp_path):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    move_to_node(monkeypatch, tmp_path / "cache")
    return server


def move_to_node(monkeypatch, cache):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(cache))


@pytest.fixture
def model(tiny):
    return tiny["pieces"]


@pytest.fixture
def prefix():
    return next(_prefixes)


@pytest.fixture
def url(bucket, model, prefix):
    return bucket.upload(model.folder, prefix)


def files_in(folder):
    return {str(x.relative_to(folder)) for x in folder.rglob("*") if x.is_file()}


def test_it_has_the_files_of_its_folder_and_no_weights_are_fetched(
    bucket, url, prefix, model, tmp_path
):
    bucket.put(f"{prefix}/additional_chat_templates/tool_use.jinja", b"With tools")
    files = vars(ModelFiles.load(pin(Config(model=url))))
    from_folder = vars(ModelFiles.load(Config(model=str(model.folder))))
    assert files == from_folder | {"tool_template": "With tools"}
    assert not list(tmp_path.rglob("*.safetensors"))


@only_s3
def test_check_shows_its_revision_and_imports_no_torch(bucket, url, tmp_path):
    variables = {"HF_ASSETS_CACHE": str(tmp_path), "PYTHONPROFILEIMPORTTIME": "1"}
    with_bucket = variables | bucket.variables
    result = run_command("check", "--model", url, "--json", environment=with_bucket)
    props = json.loads(result.stdout)
    assert props["model_alias"] == url
    assert props["model_revision"] == pin(Config(model=url)).revision
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"boto3", "torch", "vllm"} == {"boto3"}


def test_a_url_may_have_a_slash_at_its_end_or_a_scheme_in_capitals(url):
    pinned = pin(Config(model=url))
    assert pinned.model == url
    for typed in (f"{url}/", url[:2].upper() + url[2:]):
        assert pin(Config(model=typed)) == pinned
    assert pin(pinned) == pinned


def test_other_objects_are_neither_fetched_nor_part_of_its_revision(
    bucket, url, prefix, model, tmp_path
):
    before = pin(Config(model=url))
    for rest in (
        "-2/config.json",
        "/README.md",
        "/checkpoint-500/config.json",
        "/../outside.json",
        "/1_Pooling/../../../outside.json",
        "//outside.json",
    ):
        bucket.put(prefix + rest, b"{}")
    assert pin(Config(model=url)) == before
    folder = fetch("model", url, None, ["*"])
    assert files_in(folder) == files_in(model.folder)
    assert not list(tmp_path.rglob("outside.json"))


def test_a_new_start_sees_nothing_of_a_stale_copy(bucket, url, prefix):
    old = pin(Config(model=url))
    assert ModelFiles.load(old).generation_config
    bucket.delete(f"{prefix}/generation_config.json")
    bucket.put(f"{prefix}/chat_template.jinja", b"New")
    new = pin(Config(model=url))
    files = ModelFiles.load(new)
    assert (files.generation_config, files.chat_template) == ({}, "New")
    assert new.identity != old.identity


@pytest.mark.parametrize("name", ["chat_template.jinja", "model.safetensors"])
def test_a_node_has_the_pinned_files_or_says_that_they_have_changed(
    bucket, url, prefix, name, monkeypatch, tmp_path
):
    pinned = pin(Config(model=url))
    files = ModelFiles.load(pinned)
    bucket.put(f"{prefix}/{name}", b"New")
    assert ModelFiles.load(pinned) == files
    move_to_node(monkeypatch, tmp_path / "other")
    remedy = f"set revision to {pin(Config(model=url)).revision}$"
    with pytest.raises(ConfigError, match=f"changed since {pinned.revision}.*{remedy}"):
        ModelFiles.load(pinned)


def test_a_file_that_changes_after_the_listing_is_not_kept(
    bucket, url, prefix, tmp_path
):
    pinned = pin(Config(model=url))
    bucket.put(f"{prefix}/chat_template.jinja", b"New")
    with pytest.raises(ConfigError, match="its files have changed since"):
        ModelFiles.load(pinned)
    assert not [*tmp_path.rglob("*.jinja"), *tmp_path.rglob("*.partial")]


def test_fetches_at_the_same_time_each_find_whole_files(bucket, url, prefix):
    content = bytes(2**22)
    bucket.put(f"{prefix}/large.json", content)

    def read(_):
        return (fetch("model", url, None, ["large.json"]) / "large.json").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert all(each == content for each in pool.map(read, range(4)))


def test_a_tokenizer_may_be_there_alone(bucket, model, tiny, prefix):
    other = tiny["qwen3"]
    for name in ("tokenizer.json", "chat_template.jinja"):
        bucket.put(f"{prefix}/{name}", (other.folder / name).read_bytes())
    url = f"{bucket.scheme}://models/{prefix}"
    facts = ModelFacts(pin(Config(model=str(model.folder), tokenizer=url)))
    assert facts.vocabulary.pieces == other.resolver.facts.vocabulary.pieces


def test_an_adapter_keeps_its_first_files_until_the_new_ones_are_named(
    bucket, model, prefix, tmp_path
):
    def served(**entry):
        settings = {"model": str(model.folder), "adapters": {"sql": entry}}
        config = validate(Config, settings, "")
        weights = all_resolvers(ModelFacts(config), config, commits)[1].adapter
        folder = fetch_adapter(weights.path, weights.revision)
        return (folder / "adapter_model.safetensors").read_bytes()

    commits = {}
    old, new = (adapter(tmp_path / str(seed), model, seed) for seed in (1, 2))
    url = bucket.upload(old, prefix)
    first = served(path=url)
    assert first == (old / "adapter_model.safetensors").read_bytes()
    bucket.upload(new, prefix)
    assert served(path=url) == first
    named = served(path=url, revision=fetch_adapter(url, None).name)
    assert named == (new / "adapter_model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "URL", "revision": "main"}, '^revision "main" does not apply to'),
        ({"model": "URL", "revision": "../x"}, '^revision "../x" does not apply to'),
        (
            {"model": "URL", "tokenizer": "URL", "tokenizer_revision": "v1"},
            '^tokenizer_revision "v1" does not apply to',
        ),
        ({"model": "SCHEME://nowhere/llama"}, "/llama: there is no such bucket"),
        (
            {"model": "SCHEME://models/team/none"},
            "/none: the bucket has no such folder",
        ),
        ({"model": "URL/config.json"}, "config.json: the bucket has no such folder"),
        ({"model": "SCHEME:///llama"}, "it names no bucket"),
        ({"model": "az://models/llama"}, "only s3:// and gs:// URLs"),
    ],
)
def test_a_mistake_is_named(bucket, url, settings, message):
    typed = {
        key: value.replace("URL", url).replace("SCHEME", bucket.scheme)
        for key, value in settings.items()
    }
    with pytest.raises(ConfigError, match=message):
        pin(Config(**typed))


def error_for(url):
    with pytest.raises(ConfigError) as caught:
        pin(Config(model=url))
    prefix, _, cause = str(caught.value).partition(": ")
    assert prefix == f"model {url}"
    return cause


@only_s3
def test_s3_without_credentials(url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert error_for(url).startswith("no credentials were found; set AWS_ACCESS_KEY_ID")


@only_s3
def test_s3_with_wrong_credentials(url, monkeypatch):
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    cause = error_for(url)
    assert cause.startswith("the credentials were refused")
    assert "InvalidAccessKeyId" in cause


@only_s3
def test_s3_at_an_endpoint_that_does_not_answer(url, monkeypatch):
    endpoint = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert f'Could not connect to the endpoint URL: "{endpoint}' in error_for(url)


@only_s3
def test_s3_without_its_client(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "drystream.core.object_storage.s3", None)
    assert error_for(url).endswith("install drystream with its gpu or cpu extra")


@only_gcs
def test_gcs_without_credentials(url, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    monkeypatch.delenv("RUNAI_STREAMER_GCS_USE_ANONYMOUS_CREDENTIALS")
    cause = error_for(url)
    assert cause.startswith("no credentials were found")
    assert "key.json" in cause


@only_gcs
def test_gcs_with_wrong_credentials():
    assert error_for("gs://private/llama").startswith("the credentials were refused")


@only_gcs
def test_gcs_at_an_endpoint_that_does_not_answer(url, monkeypatch):
    from drystream.core.object_storage import gcs

    monkeypatch.setattr(gcs, "_RETRY", gcs._RETRY.with_timeout(0))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{free_port()}")
    assert error_for(url).startswith("the endpoint does not answer")
