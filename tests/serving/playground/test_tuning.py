"""The playground's prompt and settings: editing, keeping and taking them along."""

import pytest
from playwright.sync_api import expect

from drystream.config import load_config
from drystream.core.stages import SETTINGS
from drystream.resolver import report
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver

pytestmark = pytest.mark.full


def contents(body):
    return [message["content"] for message in body["messages"]]


def continue_from(side):
    side.get_by_role("button", name="Continue the chat").click()


def copy_as_config(playground):
    playground.button("Copy as config").click()
    expect(playground.page.locator("#config").get_by_text("Copied.")).to_be_visible()
    return playground.field("config file").input_value()


def params_under(text, server, folder):
    """What `/props` has for a server that is started with this config file."""
    file = folder / "tuned.yaml"
    file.write_text(text)
    config = load_config({"model": str(server.model.folder)}, {}, file)
    props = report.props(Resolver(ModelFacts(config), config))
    return props["default_generation_settings"]["params"]


def test_a_reload_keeps_the_settings_and_the_prompt(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(System="Be brief.", Message="Hello", Base=2)
    playground.run(qwen3.say("Hi"))
    continue_from(playground.on)
    playground.fill(Message="More")
    playground.field("On a loop").select_option("stop")
    playground.add("New stop", r"\nUser:")
    playground.add("New breaker", "!")
    playground.button('Remove "*"').click()
    playground.run()
    before = playground.last_bodies()
    assert contents(before[1]) == ["Be brief.", "Hello", "Hi", "More"]
    assert before[1]["dry_sequence_breakers"] == ["\n", ":", '"', "!"]

    playground.open(qwen3.url)
    playground.run()
    assert playground.last_bodies() == before

    playground.button("Reset settings").click()
    expect(playground.field("Base")).to_have_value("1.75")
    playground.open(qwen3.url)
    expect(playground.field("Base")).to_have_value("1.75")
    expect(playground.field("Message")).to_have_value("More")


def test_the_copied_config_gives_the_settings_of_the_page(qwen3, playground, tmp_path):
    defaults = qwen3.props()["default_generation_settings"]["params"]
    playground.open(qwen3.url)
    untouched = copy_as_config(playground)
    assert params_under(untouched, qwen3, tmp_path) == defaults | {
        "dry_multiplier": 0.8
    }
    assert "samplers" not in untouched, "that would change their order"
    assert "xtc" not in untouched

    texts = [", ", "\\n", "é🦀", "#", "\u202e\U000e0001", "no"]
    for text in texts:
        playground.add("New breaker", text.replace("\\", "\\\\"))
        expect(playground.field("New breaker")).to_have_value("")
    tokens = qwen3.model.tokens([",", "\n", "\\", "<think>"])
    playground.field("Kind of breaker").select_option("Token ID")
    for token in tokens:
        playground.add("New breaker", str(token))
        expect(playground.field("New breaker")).to_have_value("")
    playground.page.get_by_text("More samplers").click()
    playground.fill(Seed=7, Base=2, XTC_probability="1e-7", New_stop=r"\nA, \\n:")
    playground.field("On a loop").select_option("recover")

    assert params_under(copy_as_config(playground), qwen3, tmp_path) == defaults | {
        "dry_multiplier": 0.8,
        "dry_base": 2,
        "seed": 7,
        "xtc_probability": 1e-7,
        "on_loop": "recover",
        "stop": ["\nA, \\n:"],
        "dry_sequence_breakers": [*tokens, *defaults["dry_sequence_breakers"], *texts],
    }


def test_each_stage_has_controls_that_act(qwen3, playground, tmp_path):
    playground.open(qwen3.url)
    playground.page.get_by_text("More samplers").click()
    for name in SETTINGS.keys() - {"min_keep"}:
        expect(playground.page.locator(f"#{name}")).to_be_visible()
    playground.field("Adaptive-p target").fill("0")
    playground.fill(Message="Go", Smoothing_factor=0.3, Dynatemp_range=0.5)
    playground.run(qwen3.say("Yes"))
    assert playground.answers() == ["Yes"] * 2
    assert playground.notices() == []
    copied = params_under(copy_as_config(playground), qwen3, tmp_path)
    for settings in (*playground.last_bodies(), copied):
        assert settings["samplers"][-1] == "adaptive_p"
        assert (settings["smoothing_factor"], settings["dynatemp_range"]) == (0.3, 0.5)


def test_what_a_config_cannot_hold_is_not_copied(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(New_breaker="none")
    playground.button("Copy as config").click()
    notices = playground.page.locator("#config-notices")
    expect(notices).to_contain_text('cannot have the breaker "none"')
    playground.fill(Temperature=-1)
    playground.button("Copy as config").click()
    expect(notices).to_contain_text("temperature: ")
    expect(playground.field("config file")).to_be_hidden()


def test_the_servers_stops_are_listed_and_can_be_removed(qwen3, playground):
    props = qwen3.props()
    props["default_generation_settings"]["params"]["stop"] = ["END"]
    playground.page.route("**/props", lambda route: route.fulfill(json=props))
    playground.open(qwen3.url)
    playground.fill(Message="Go")
    playground.button('Remove "END"').click()
    playground.run(qwen3.say("Yes"))
    assert playground.last_bodies()[0]["stop"] == []


def test_continuing_the_chat_keeps_edits_to_its_history(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(Message="One")
    playground.run(qwen3.say("First"))
    continue_from(playground.on)
    playground.fill(Message="Two")
    playground.run(qwen3.say("Second"))

    playground.page.get_by_role("textbox", name="Assistant").fill("Edited")
    continue_from(playground.on)
    continue_from(playground.off)
    playground.fill(Message="Three")
    playground.run()
    sent = contents(playground.last_bodies()[0])
    assert sent == ["One", "Edited", "Two", "Second", "Three"]


def test_an_entry_that_is_typed_but_not_added_counts(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(Message="Go", New_stop="END", New_breaker="x" * 41)
    playground.run(qwen3.say("Yes END no"))
    expect(playground.field("New breaker")).to_be_focused()
    assert playground.last_bodies() == []

    playground.fill(New_breaker="!")
    playground.run()
    assert playground.answers() == ["Yes "] * 2
    assert playground.last_bodies()[1]["dry_sequence_breakers"][-1] == "!"


def test_an_empty_message_is_not_sent(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(Message=" \n")
    playground.run()
    assert playground.notices() == ["Error: Type a message first."]
    expect(playground.field("Message")).to_be_focused()
    assert playground.last_bodies() == []


def test_an_error_in_a_number_is_shown_at_its_field(qwen3, playground):
    playground.open(qwen3.url)
    temperature = playground.field("Temperature")
    temperature.fill("0,7")
    temperature.blur()
    expect(temperature).to_have_attribute("aria-invalid", "true")
    expect(playground.page.locator("#temperature-fault")).to_contain_text('"0,7"')
    temperature.fill("0.7")
    expect(playground.page.locator("#temperature-fault")).to_be_empty()

    # Only a run can tell that this one is wrong.
    playground.fill(Message="Go", Base=0.5)
    playground.run(qwen3.say("Yes"))
    expect(playground.field("Base")).to_have_accessible_description(
        "it must be at least 1, not 0.5"
    )
