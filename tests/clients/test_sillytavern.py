"""SillyTavern's own page, in Chromium, with the settings of a first start."""

import json
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
from playwright.sync_api import expect

from drystream.core.sampling import Sampling
from drystream.gateway.output.warning import DRY_RANGE_HINT
from harness.clients.browser import chromium
from harness.servers.server import eventually, free_port
from tests.clients.conftest import API_KEY, NODE_PROGRAMS

PRESETS = "#settings_preset_textgenerationwebui"
ROUTES = {"llamacpp": "/completion"} | dict.fromkeys(
    ["tabby", "ooba", "koboldcpp"], "/v1/completions"
)
CONTROLS = {
    "dynatemp": {"dynatemp": True, "min_temp": 0.4, "max_temp": 1.4},
    "mirostat": {"mirostat_mode": 2},
    "top_a": {"top_a": 0.2},
    "smoothing": {"smoothing_factor": 0.3, "smoothing_curve": 1.5},
    "adaptive_p": {"adaptive_target": 0.5},  # last, since no preset resets it
}
CONFIG = {
    "browserLaunch": {"enabled": False},
    "whitelistDockerHosts": False,
    "enableDownloadableTokenizers": False,
    "enableServerPluginsAutoUpdate": False,
    "extensions": {
        "enabled": False,
        "autoUpdate": False,
        "models": {"autoDownload": False},
    },
}


@pytest.fixture
def tavern_url(desk):
    port, config = free_port(), desk.home / "config.yaml"
    config.write_text(json.dumps(CONFIG))
    script = (NODE_PROGRAMS / "../sillytavern/server.js").resolve()
    command = [
        "node",
        script,
        "--port",
        str(port),
        "--configPath",
        config,
        "--dataRoot",
        desk.home / "data",
    ]
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, (desk.home / "output.txt").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(url).is_success

    with (desk.home / "output.txt").open("w") as output:
        process = subprocess.Popen(
            command, env=desk.environment, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        eventually(is_up, seconds=180, pause=1)
        # On a first start the page would look for the AI Horde, and ask for a name.
        file = desk.home / "data/default-user/settings.json"
        chosen = {
            "main_api": "textgenerationwebui",
            "firstRun": False,
            "amount_gen": 40,
        }
        file.write_text(json.dumps(json.loads(file.read_text()) | chosen))
        yield url
    finally:
        process.terminate()
        process.wait(30)


class Tavern:
    def __init__(self, page):
        self.page = page

    def connect(self, url):
        self.page.locator("#sys-settings-button .drawer-toggle").click()
        self.page.locator("#textgen_type").select_option("llamacpp")
        self.page.locator("#api_key_llamacpp").fill(API_KEY)
        self.page.locator("#llamacpp_api_url_text").fill(url)
        self.page.locator("#api_button_textgenerationwebui").click()
        expect(self.page.locator(".online_status_text:visible")).to_contain_text(
            "SmolLM2"
        )
        self.page.locator("#sys-settings-button .drawer-toggle").click()

    def set(self, **values):
        """By each control's ID.

        They lie in closed drawers, so they get the event that typing would send.
        """
        for name, value in values.items():
            control = self.page.locator(f"#{name}_textgenerationwebui")
            control.evaluate(
                """(control, value) => {
                    control[control.type === "checkbox" ? "checked" : "value"] = value;
                    control.dispatchEvent(new Event("input", {bubbles: true}));
                    control.dispatchEvent(new Event("change", {bubbles: true}));
                }""",
                value,
            )

    def presets(self):
        return self.page.locator(f"{PRESETS} option").all_text_contents()

    def choose(self, preset):
        self.page.locator(PRESETS).select_option(label=preset, force=True)

    def request_for(self, api_type):
        """What the page would send to another kind of server, as it is set now."""
        return self.page.evaluate(
            """async (type) => {
                const module = await import("/scripts/textgen-settings.js");
                const settings = {...module.textgenerationwebui_settings, type};
                const body = module.createTextGenGenerationData(settings, "", "Hi", 4);
                return JSON.parse(JSON.stringify({...body, model: undefined}));
            }""",
            api_type,
        )

    def send(self, text):
        return self._reply(lambda: self._type(text))

    def regenerate(self):
        self.page.locator("#options_button").click()
        return self._reply(self.page.locator("#option_regenerate").click)

    def _type(self, text):
        self.page.locator("#send_textarea").fill(text)
        self.page.locator("#send_but").click()

    def _reply(self, start):
        with self.page.expect_response(
            "**/text-completions/generate", timeout=120_000
        ) as generation:
            start()
        assert generation.value.ok
        generation.value.finished()
        expect(self.page.locator("body")).not_to_have_attribute(
            "data-generating", "true"
        )
        return self.page.locator("#chat .mes").last.locator(".mes_text").inner_text()


@pytest.fixture
def tavern(smol, tavern_url):
    with chromium() as browser:
        tavern = Tavern(browser.new_page())
        tavern.page.route(
            lambda url: not url.startswith(tavern_url), lambda route: route.abort()
        )
        tavern.page.goto(tavern_url)
        tavern.connect(smol.url)
        yield tavern


def test_every_preset_runs_with_nothing_unsupported(smol, tavern):
    tavern.send("Hello")
    assert len(tavern.presets()) == 6
    for preset in tavern.presets():
        tavern.choose(preset)
        tavern.regenerate()
        for api_type, route in ROUTES.items():
            smol.post(route, **tavern.request_for(api_type))
    time.sleep(2)  # for the next export of the metrics
    for kind in ("unknown", "unsupported"):
        assert smol.metric("ray_drystream_warnings_total", kind=kind) == 0


def test_its_controls_turn_on_each_further_stage(smol, tavern):
    for stage, controls in CONTROLS.items():
        tavern.choose("Neutral")
        tavern.set(**controls)
        reply = smol.post("/completion", **tavern.request_for("ooba"))
        assert Sampling(**reply["generation_settings"]).running_stages() == [stage]
        for api_type, route in ROUTES.items():
            # Its order for llama.cpp leaves out the stages that llama.cpp lacks.
            is_left_out = api_type == "llamacpp" and stage in ("top_a", "smoothing")
            reply = smol.post(route, **tavern.request_for(api_type))
            assert ("warnings" in reply) == is_left_out, (stage, api_type)


def test_dry_and_banned_strings_change_the_reply(smol, tavern):
    tavern.set(temp=0, streaming=True)
    plain = tavern.send(
        "The ferry leaves the harbour at dawn. When does the ferry leave the harbour?"
    )
    assert "the harbour" in plain

    tavern.set(dry_multiplier=3)
    assert tavern.regenerate() == plain, "its presets have a range of 0"
    eventually(lambda: " ".join(smol.output.split()).count(DRY_RANGE_HINT) == 1)
    tavern.set(dry_penalty_last_n=2048)
    with_dry = tavern.regenerate()
    assert with_dry not in ("", plain)

    tavern.set(dry_multiplier=0, send_banned_tokens=True, banned_tokens='"the harbour"')
    with_ban = tavern.regenerate()
    assert with_ban
    assert "the harbour" not in with_ban.lower()
    print(plain, with_dry, with_ban, sep="\n---\n")
