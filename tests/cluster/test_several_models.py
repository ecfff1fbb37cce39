"""One cluster's life with several models, changed by `drystream serve --address`.

The tests build on one another.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml
from playwright.sync_api import expect

import drystream
from drystream.config.keys import key_digest
from harness.clients import replies
from harness.clients.browser import Playground, chromium
from harness.clients.moves import slowed
from harness.servers.ray_cluster import ray_cluster
from harness.servers.server import (
    LOOPBACK_RAY,
    Endpoint,
    eventually,
    free_port,
    run_command,
    scrape,
)
from harness.tiny_models import adapters, models

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("machine")]

PROMPTS = ["Hello world", "the one as two", "abcabd" * 3]


def offline_hub(folder):
    return {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "hub")}


class Service(Endpoint):
    def __init__(self, folder, cluster, metrics_port):
        super().__init__(
            folder, models.pieces(folder / "writer", context=4096), api_key="operator"
        )
        self.cluster, self.metrics_port = cluster, metrics_port
        self.coder = models.qwen3(folder / "coder", context=512)
        self.sql = adapters.adapter(folder / "sql", self.model, head=True)
        self.config = {
            "temperature": 0.7,
            "dry_sequence_breakers": [":"],
            "engine_args": {"logits_processors": ["harness.puppets.puppet:Puppet"]},
            "cpus": {"gateway": 0, "resolver": 0},
            "api_key": "operator",
            "api_keys": {
                "alice": key_digest("alice's"),
                "bob": {"sha256": key_digest("bob's"), "models": ["sql"]},
            },
            "models": {
                "writer": {
                    "model": str(self.model.folder),
                    "dry_sequence_breakers": ["\n"],
                    # So that the adapter is in the last slot.
                    "engine_args": {"max_loras": 1},
                    "adapters": {"sql": {"path": str(self.sql), "temperature": 0}},
                },
                "coder": {
                    "model": str(self.coder.folder),
                    "max_stops": 1,
                    "scaling": {"model": {"min_replicas": 0}},
                },
            },
        }

    def deploy(self, status=0):
        file = self.folder / "config.yaml"
        file.write_text(yaml.safe_dump(self.config, sort_keys=False))
        flags = (
            "--address",
            self.cluster.dashboard,
            "--port",
            self.port,
            "--config",
            file,
        )
        environment = LOOPBACK_RAY | offline_hub(self.folder)
        result = run_command("serve", *flags, environment=environment)
        assert result.returncode == status, result.stderr
        return result.stderr

    def push_poet(self, commit, seed):
        """Moves the main branch of the adapter org/poet."""
        repository = self.folder / "hub/models--org--poet"
        adapters.adapter(repository / "snapshots" / commit, self.model, seed, rank=32)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    def states(self):
        return self.http.get("/health").json()["models"]

    def props(self, model):
        return self.http.get("/props", params={"model": model}).json()

    def params(self, model):
        return self.props(model)["default_generation_settings"]["params"]

    def greedy(self, model, prompt):
        body = {
            "prompt": prompt,
            "n_predict": 40,
            "temperature": 0,
            "ignore_eos": True,
            "return_tokens": True,
        }
        reply = self.post("/completion", model=model, **body)
        assert reply["model"] == model
        return reply["tokens"]

    def ask_as(self, key, **body):
        body = {"prompt": "abc" * 100, "max_tokens": 1} | body
        return self.http.post(
            "/v1/completions", json=body, headers={"Authorization": f"Bearer {key}"}
        )

    def processes(self):
        """Of the gateway and the writer."""
        places = [
            ("gateway", "drystream"),
            ("resolver", "drystream-writer"),
            ("model", "drystream-writer"),
        ]
        return [
            [each["pid"] for each in self.cluster.replicas(name, application=app)]
            for name, app in places
        ]

    @contextmanager
    def writer_undisturbed(self):
        """Two clients stream from it throughout.

        No process of its own or of the gateway is replaced.
        """
        enough, before = threading.Event(), self.processes()

        def keep_streaming():
            while not enough.is_set():
                reply = replies.completion(
                    self, True, model="writer", **self.say(" the one" * 10, pause=0.2)
                )
                assert reply["content"] == " the one" * 10

        with ThreadPoolExecutor(2) as pool:
            clients = [pool.submit(keep_streaming) for _ in range(2)]
            try:
                yield
            finally:
                enough.set()
        assert [client.exception() for client in clients] == [None, None]
        assert self.processes() == before


@pytest.fixture(scope="module")
def service(machine, tmp_path_factory):
    folder, metrics_port = tmp_path_factory.mktemp("several"), free_port()
    with ray_cluster(
        folder,
        [{"num_cpus": 3, "metrics_export_port": metrics_port}],
        offline_hub(folder),
    ) as cluster:
        service = Service(folder, cluster, metrics_port)
        service.deploy()
        eventually(
            lambda: service.health() == 200 and service.states()["writer"] == "ready"
        )
        yield service


def test_listing_and_health_wake_nothing(service):
    listed = service.http.get("/v1/models").json()["data"]
    assert [
        (each["id"], each["max_model_len"], each.get("parent")) for each in listed
    ] == [
        ("writer", 4096, None),
        ("sql", 4096, "writer"),
        ("coder", 512, None),
    ]
    assert service.states() == {
        "writer": "ready",
        "sql": "ready",
        "coder": "scaled to zero",
    }
    assert (
        service.cluster.replicas("resolver", ("STARTING", "RUNNING"), "drystream-coder")
        == []
    )
    assert (
        service.post("/v1/completions", prompt="a", max_tokens=1)["model"] == "writer"
    )


def test_a_model_starts_from_zero_with_its_own_vocabulary_and_settings(service):
    with service.writer_undisturbed():
        say = Endpoint(service.folder, service.coder).say(
            "<think>", "plan", "</think>", "Done."
        )
        with drystream.Client(service.url, api_key="alice's") as client:
            *texts, _ = client.chat(replies.HELLO, model="coder", **say)
    assert (
        "".join(each.text for each in texts if isinstance(each, drystream.Text))
        == "Done."
    )
    eventually(lambda: service.states()["coder"] == "ready")
    settings = {name: service.params(name) for name in ("writer", "sql", "coder")}
    assert [
        (each["temperature"], each["dry_sequence_breakers"])
        for each in settings.values()
    ] == [
        (0.7, [13]),
        (0, [13]),
        (0.7, [service.coder.id(":")]),
    ]
    statuses = [
        service.ask_as("operator", model=name, stop=["a", "b"]).status_code
        for name in settings
    ]
    assert statuses == [200, 200, 400]


def test_the_terminal_and_the_playground_choose_a_model(service):
    with Endpoint(service.folder, service.coder).saying("Done."):
        result = run_command(
            "chat",
            "--url",
            service.url,
            "--api-key",
            "operator",
            "--model",
            "coder",
            input="Hi\n",
        )
    assert result.stdout == "Done.\n\n"
    with chromium() as browser:
        playground = Playground(browser.new_page())
        playground.page.goto(service.url)
        playground.page.locator("#key-dialog input").fill("operator")
        playground.page.keyboard.press("Enter")
        playground.field("Model").select_option("coder")
        expect(playground.page.locator("#model")).to_have_text(
            "coder · 512 tokens of context"
        )
        playground.fill(Message="Hi")
        playground.run(Endpoint(service.folder, service.coder).say("Chosen."))
        assert playground.answers() == ["Chosen."] * 2


def test_a_replaced_model_has_the_merged_weights_and_gives_the_adapters_tokens(service):
    alone = [service.greedy("writer", prompt) for prompt in PROMPTS]
    coders_spelling = service.post("/detokenize", model="coder", tokens=[300])
    with service.writer_undisturbed():
        merged = adapters.merged(service.folder / "merged", service.model, service.sql)
        service.config["models"]["coder"]["model"] = str(merged)
        service.deploy()
        expected = [service.greedy("coder", prompt) for prompt in PROMPTS]
    writers_spelling = service.post("/detokenize", tokens=[300])
    assert (
        service.post("/detokenize", model="coder", tokens=[300])
        == writers_spelling
        != coders_spelling
    )

    assert all(base != adapted for base, adapted in zip(alone, expected, strict=True))
    # Slowed, so that all six share their steps.
    with ThreadPoolExecutor(6) as pool, slowed(service, 0.05):
        together = list(
            pool.map(service.greedy, ["writer"] * 3 + ["sql"] * 3, PROMPTS * 2)
        )
    assert together == alone + expected


def test_prompts_that_are_scored_in_one_batch_get_their_own_weights(service):
    def scores(model):
        prompts = [
            [300 + index * index % 47 for index in range(length)] for length in (5, 140)
        ]
        reply = service.post(
            "/v1/completions",
            model=model,
            prompt=prompts,
            echo=True,
            logprobs=0,
            max_tokens=0,
        )
        return [
            score
            for choice in reply["choices"]
            for score in choice["logprobs"]["token_logprobs"][1:]
        ]

    base, merged = scores("writer"), scores("coder")
    with ThreadPoolExecutor(4) as pool, slowed(service, 0.2):
        together = list(pool.map(scores, ["writer", "sql"] * 2))
    assert together == [pytest.approx(each, abs=1e-3) for each in (base, merged)] * 2
    assert base != pytest.approx(merged, abs=0.1)


def test_cached_prefixes_cross_neither_adapters_nor_keys(service):
    def is_cached(key, model):
        usage = service.ask_as(key, model=model, prompt="cab" * 100).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    askers = [
        ("alice's", "writer"),
        ("alice's", "sql"),
        ("bob's", "sql"),
        ("operator", "sql"),
    ]
    assert [is_cached(*asker) for asker in askers] == [False] * 4
    assert [is_cached(*asker) for asker in askers] == [True] * 4


def test_metrics_carry_the_model_and_the_keys_name(service):
    def tokens():
        samples = [
            each
            for each in scrape(service.metrics_port)
            if each.name == "ray_drystream_tokens_total"
        ]
        return {
            (each.labels["model"], each.labels["kind"]): each.value
            for each in samples
            if is_bobs(each)
        }

    def is_bobs(sample):
        return sample.labels.get("key") == "bob"

    eventually(
        lambda: (
            tokens()
            == {
                ("sql", "prompt"): 604,
                ("sql", "cached"): 256,
                ("sql", "completion"): 2,
            }
        )
    )
    samples = scrape(service.metrics_port)
    generated = [
        each for each in samples if each.name == "ray_vllm_generation_tokens_total"
    ]
    assert {each.labels["model_name"] for each in generated} == {"writer", "coder"}
    assert "bob's" not in str(samples)
    assert key_digest("bob's") not in str(samples)


def test_keys_adapters_and_models_come_and_go_and_a_broken_one_harms_no_other(service):
    entries = service.config["models"]
    broken = models.pieces(service.folder / "broken").folder
    (broken / "config.json").unlink()
    vanishing = adapters.adapter(service.folder / "vanishing", service.model, seed=3)
    with service.writer_undisturbed():
        coder = entries.pop("coder")
        entries["org/broken"] = {"model": str(broken)}
        service.push_poet("a" * 40, seed=2)
        entries["writer"]["adapters"]["poet"] = "org/poet"
        entries["writer"]["adapters"]["vanishing"] = str(vanishing)
        service.config["api_keys"] = {
            "carol": {"sha256": key_digest("carol's"), "max_ongoing_requests": 1}
        }
        assert "models.org/broken: " in service.deploy(status=1)
        eventually(lambda: service.ask_as("carol's", model="poet").status_code == 200)
        assert service.ask_as("alice's").status_code == 401
        assert service.ask_as("carol's", model="coder").status_code == 404
        assert service.states()["org/broken"] == "failing"
        assert "failed to start" in service.ask_as("carol's", model="org/broken").text

        (vanishing / "adapter_model.safetensors").write_text("no longer weights")
        refused = service.ask_as("carol's", model="vanishing")
        assert (refused.status_code, "cannot be loaded" in refused.text) == (500, True)

        endless = {"prompt": "a", "stream": True} | service.say("a", repeat=True)
        with service.http.stream(
            "POST", "/completion", json=endless, headers={"x-api-key": "carol's"}
        ):
            assert service.ask_as("carol's").status_code == 429
        eventually(lambda: service.ask_as("carol's").status_code == 200)

        del entries["org/broken"], entries["writer"]["adapters"]["vanishing"]
        entries["coder"] = coder | {"temperature": 0.3}
        service.push_poet("b" * 40, seed=4)
        entries["writer"]["top_k"] = 900
        service.deploy()
        eventually(lambda: "coder" in service.states())
        eventually(lambda: service.params("poet")["top_k"] == 900)
        assert service.props("poet")["adapter"]["revision"] == "a" * 40
        assert service.params("coder")["temperature"] == 0.3
    assert (
        len(
            {
                tuple(service.greedy(name, PROMPTS[0]))
                for name in ("writer", "sql", "poet")
            }
        )
        == 3
    )
