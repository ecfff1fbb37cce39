"""The playground, in headless Chromium against the real server."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from harness.clients.browser import Playground
from harness.data import cases, lacking
from harness.servers.server import sse_events
from tests.serving.conftest import API_KEY

# The puppet outbids any penalty.
# So it avoids " green" at " pink", and writes the last " cold" in spite of DRY.
COLOURS = ("🦀 x", " red", " blue", " green", " and", " red", " blue", " pink")
WEATHER = (" so", " very", " cold", " yes", " so", " very", " cold")
HTML = (
    '<img src="x" onerror="document.title = 1">'
    "<script>document.title = 2</script><b>&amp;</b>"
)


def paste_in_a_shell(command, folder, **environment):
    """Returns the answer that curl printed."""
    if shutil.which("curl") is None:
        lacking("needs curl on PATH")
    options = {
        "cwd": folder,
        "env": {"PATH": os.environ["PATH"]} | environment,
        "timeout": 60,
    }
    output = subprocess.run(
        ["sh"], input=command, capture_output=True, text=True, check=True, **options
    ).stdout
    choices = [
        choice
        for event in sse_events(output.split("\n"))
        for choice in event["choices"]
    ]
    return "".join(choice["delta"].get("content", "") for choice in choices)


def copy_as_curl(side):
    side.get_by_role("button", name="Copy as curl").click()
    expect(side.get_by_text("Copied.")).to_be_visible()
    return side.get_by_label("curl command").input_value()


@pytest.mark.full
def test_a_real_model_with_the_servers_defaults(smol, playground):
    case = cases("dry_greedy")[0]
    playground.open(smol.url)
    (newline,) = smol.props()["default_generation_settings"]["params"][
        "dry_sequence_breakers"
    ]
    expect(playground.page.locator("#breakers > li")).to_have_text(
        [rf'"\n" token {newline}×']
    )

    playground.field("Completion").check()
    playground.fill(Prompt=case["request"]["prompt"], Temperature=0, Max_tokens=32)
    playground.run()

    request = {"prompt": case["request"]["prompt"], "temperature": 0, "max_tokens": 32}
    without_dry = smol.post("/completion", **request, dry_multiplier=0)["content"]
    assert playground.answers() == [without_dry, case["content"]]
    assert without_dry != case["content"]
    assert (
        playground.off.locator("mark").count()
        == 0
        < playground.on.locator("mark.avoided").count()
    )
    assert playground.notices() == []


def test_the_setting_turns_the_page_off(gemma4):
    for route in ("/", "/playground/main.js"):
        response = gemma4.http.get(route)
        assert (response.status_code, response.json()["error"]["message"]) == (
            404,
            f"GET {route}: Not Found",
        )


@pytest.mark.full
def test_only_changes_are_sent_and_a_chat_goes_on(qwen3, playground):
    playground.open(qwen3.url)
    expect(playground.page.get_by_role("banner")).to_contain_text("tiny")
    script = qwen3.say("<think>", "Plan.", "</think>", HTML)
    playground.fill(Message="Hello")
    playground.run(script)

    hello = {"role": "user", "content": "Hello"}
    common = {
        "messages": [hello],
        "seed": script["seed"],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    on_side = common | {"dry_multiplier": 0.8, "dry_trace": True}
    assert playground.last_bodies() == [common | {"dry_multiplier": 0}, on_side]
    assert playground.notices() == []
    assert playground.answers() == [HTML, HTML]
    assert playground.page.locator(".output :not(mark)").count() == 0

    expect(playground.on.get_by_text("Plan.")).to_be_hidden()
    playground.on.get_by_text("Reasoning").click()
    expect(playground.on.get_by_text("Plan.")).to_be_visible()

    playground.on.get_by_role("button", name="Continue the chat").click()
    playground.fill(System="Be brief.", Message="More", Base=2, Max_tokens=1, Seed=-1)
    playground.field("Scope").select_option("reply")
    playground.field("Temperature slider").fill("0.5")
    playground.run()

    off, on = playground.last_bodies()
    assert [message["content"] for message in on["messages"]] == [
        "Be brief.",
        "Hello",
        HTML,
        "More",
    ]
    assert [message["role"] for message in on["messages"]] == [
        "system",
        "user",
        "assistant",
        "user",
    ]
    assert on == off | {
        "dry_multiplier": 0.8,
        "dry_trace": True,
        "dry_base": 2,
        "dry_scope": "reply",
    }
    assert off.keys() == {*common, "dry_multiplier", "temperature", "max_tokens"}
    assert off["temperature"] == 0.5
    assert off["seed"] >= 0


@pytest.mark.full
def test_the_page_works_whatever_the_server_turns_off(qwen3, playground):
    props = qwen3.props() | {"config_error": "top_p is 2"}
    turned_off = {
        "samplers": ["penalties", "temperature"],
        "dry_penalty_last_n": 0,
        "reasoning_format": "none",
    }
    props["default_generation_settings"]["params"] |= turned_off
    playground.page.route("**/props", lambda route: route.fulfill(json=props))
    playground.open(qwen3.url)
    playground.fill(Message="Go")
    playground.run(qwen3.say("Yes"))

    off, on = playground.last_bodies()
    assert (on["samplers"], on["dry_penalty_last_n"]) == (
        ["penalties", "dry", "temperature"],
        -1,
    )
    assert off["reasoning_format"] == on["reasoning_format"] == "auto"
    assert playground.notices() == [
        "Warning: The server refused its newest settings: top_p is 2"
    ]


@pytest.mark.full
def test_marks_explain_themselves_to_the_pointer_and_the_keyboard(qwen3, playground):
    page, keyboard = playground.page, playground.page.keyboard
    playground.open(qwen3.url)
    playground.fill(
        Seed=qwen3.say(
            "<think>",
            "a",
            " b",
            " c",
            " a",
            " b",
            " c",
            " d",
            "</think>",
            *COLOURS,
            *WEATHER,
        )["seed"]
    )
    playground.field("Message").focus()
    keyboard.type("Go")
    keyboard.press("Control+Enter")
    playground.wait()

    marks = playground.on.locator(".answer mark")
    assert marks.all_text_contents() == [" pink", " cold"]
    assert playground.on.locator(".reasoning mark").all_text_contents() == [" d"]
    assert playground.answers() == ["".join(COLOURS + WEATHER)] * 2

    marks.first.hover()
    expect(playground.explanation).to_contain_text(
        "Avoided a repeat red blue green", use_inner_text=True
    )
    expect(playground.explanation).to_contain_text(
        "Penalty 0.8 after a match of 2 tokens"
    )
    page.mouse.move(0, 0)
    expect(playground.explanation).to_be_hidden()

    # Run, the off side's fold and two buttons, the on side's fold, and then its marks.
    for _ in range(6):
        keyboard.press("Tab")
    expect(marks.first).to_be_focused()
    expect(playground.explanation).to_contain_text("red blue green")
    keyboard.press("ArrowRight")
    expect(marks.last).to_have_class("repeated")
    expect(marks.last).to_have_accessible_description(
        "Repeated in spite of the penalty so very cold "
        "Penalty 0.8 after a match of 2 tokens"
    )
    keyboard.press("Escape")
    expect(playground.explanation).to_be_hidden()

    # The token that ended the reply avoided a second " yes".
    keyboard.press("Tab")
    expect(playground.on.locator(".textless mark")).to_be_focused()
    expect(playground.explanation).to_contain_text("so very cold yes")


@pytest.mark.full
def test_a_stop_has_no_mark(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(Message="Go")
    playground.add("New stop", "ink")
    playground.run(qwen3.say(*COLOURS))
    expect(playground.on.get_by_role("status")).to_contain_text('Ended at "ink"')
    assert playground.on.locator("mark").count() == 0

    playground.button('Remove "ink"').click()
    playground.add("New stop", r" pink\n")
    playground.run(qwen3.say(*COLOURS, "\n"))
    assert playground.last_bodies()[0]["stop"] == [" pink\n"]
    assert playground.on.locator("mark").count() == 0


@pytest.mark.full
def test_breakers_show_their_tokens_and_take_effect(qwen3, playground):
    playground.open(qwen3.url)
    rows = playground.page.locator("#breakers > li")
    assert rows.locator("summary code").all_text_contents() == [
        r'"\n"',
        '":"',
        r'"\""',
        '"*"',
    ]
    rows.first.locator("summary").click()
    expect(
        rows.first.get_by_text(rf'"\n"{qwen3.model.id("Ċ")}', exact=True)
    ).to_be_visible()

    playground.add("New breaker", "x" * 41)
    expect(playground.page.locator("#breaker-notices")).to_contain_text(
        "is 41 bytes long; the limit is 40"
    )
    playground.field("Kind of breaker").select_option("Token ID")
    playground.add("New breaker", "blue")
    assert playground.notices() == ['Error: "blue" is not a token ID.']

    (blue,) = qwen3.model.tokens([" blue"])
    playground.add("New breaker", str(blue))
    expect(rows.last).to_contain_text(f'" blue" token {blue}')
    playground.button('Remove "*"').click()
    playground.fill(Message="Go")
    playground.run(qwen3.say(*COLOURS, *WEATHER))
    off, on = playground.last_bodies()
    assert (off.get("dry_sequence_breakers"), on["dry_sequence_breakers"]) == (
        None,
        ["\n", ":", '"', blue],
    )
    assert playground.on.locator(".answer mark").all_text_contents() == [" cold"]

    playground.button("Reset settings").click()
    expect(rows.last).to_contain_text('"*"')
    expect(playground.field("Seed")).to_have_value("1")


@pytest.mark.full
def test_warnings_errors_and_the_stop_button(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(Message="Go", Look_back=0)
    playground.run(qwen3.say("Yes"))
    expect(playground.on.get_by_role("alert")).to_contain_text(
        "Warning: dry_multiplier: it had no effect"
    )
    expect(playground.off.get_by_role("alert")).to_be_empty()

    playground.fill(Look_back="", Base="<b>steep</b>")
    playground.run()
    (error,) = playground.notices()
    assert error.startswith("Error: dry_base: ")
    assert error.endswith('"<b>steep</b>"')
    assert playground.answers() == ["Yes", ""]

    playground.fill(Base="", Seed=qwen3.say(" on", repeat=True, pause=0.05)["seed"])
    playground.field("Seed").press("Enter")
    expect(playground.on.locator(".answer")).to_contain_text("on on on")
    playground.button("Stop").press("Enter")
    expect(playground.page.get_by_role("status")).to_contain_text(
        ["Stopped", "Stopped"]
    )
    expect(playground.button("Run both")).to_be_focused()
    assert playground.notices() == []
    qwen3.wait_until_idle()


@pytest.mark.full
def test_failures_between_the_page_and_the_server_are_shown(qwen3, playground):
    playground.open(qwen3.url)
    playground.fill(Message="Go")
    half = "data: " + json.dumps({"choices": [{"delta": {"content": "Half"}}]}) + "\n\n"
    failures = {
        "HTTP 503: Too busy": {"status": 503, "body": "Too busy"},
        "the replica failed": {
            "body": half + 'data: {"error": {"message": "the replica failed"}}\n\n'
        },
        "The connection broke before the reply was complete.": {"body": half},
    }
    for message, response in failures.items():
        playground.page.route(
            "**/completions",
            lambda route, _, response=response: route.fulfill(**response),
        )
        playground.run()
        assert playground.notices() == [f"Error: {message}"] * 2
    assert playground.answers() == ["Half", "Half"]


@pytest.mark.full
def test_curl_is_safe_to_paste_under_a_prefix_with_no_clipboard(
    qwen3, playground, tmp_path
):
    def as_a_proxy(route):
        route.fulfill(
            response=route.fetch(url=route.request.url.replace("/it's/", "/"))
        )

    playground.page.route("**/it's/**", as_a_proxy)
    playground.page.add_init_script("delete Navigator.prototype.clipboard")
    playground.open(f"{qwen3.url}/it's/")
    playground.fill(
        Message=(
            "'; touch a; ' $(touch b) `touch c` \\ !! \"\n"
            "END\ntouch d\n\t\x7f\x1b\u202e🦀"
        )
    )
    playground.run(qwen3.say("Safe."))
    assert all(
        request.url.startswith(f"{qwen3.url}/it's/") for request in playground.requests
    )

    command = copy_as_curl(playground.on)
    assert command.replace("\n", "").isprintable()
    assert "Authorization" not in command
    echo = 'curl() { echo "$2"; cat; }\n'
    pasted = subprocess.run(
        ["sh"],
        input=echo + command,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=True,
    )
    url, body = pasted.stdout.split("\n", 1)
    assert (url, json.loads(body)) == (
        f"{qwen3.url}/it's/v1/chat/completions",
        playground.last_bodies()[1],
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.full
def test_both_colour_schemes_at_phone_width(qwen3, playground):
    page = playground.page
    page.set_viewport_size({"width": 375, "height": 700})
    playground.open(qwen3.url)
    playground.fill(Message="Go")
    playground.add("New stop", "s" * 200)
    playground.run(qwen3.say("w" * 60, *COLOURS))
    copy_as_curl(playground.on)
    for fold in page.locator("summary:visible").all()[::4]:
        fold.click()
    playground.on.locator("mark").last.focus()

    box = playground.explanation.bounding_box()
    assert 0 <= box["x"] <= box["x"] + box["width"] <= 375
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    def brightness(colour):
        rgb = page.evaluate(f"getComputedStyle(document.body).{colour}")
        return sum(map(int, rgb.removeprefix("rgb(").removesuffix(")").split(","))) / 3

    page.emulate_media(color_scheme="light")
    assert brightness("color") < 60 < 200 < brightness("backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < 60 < 200 < brightness("color")


@pytest.mark.full
def test_the_page_asks_for_the_key_and_curl_leaves_it_out(pieces, playground, tmp_path):
    page = playground.page
    page.goto(pieces.url)
    expect(playground.field("API key")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#page-notices")).to_contain_text(
        "the API key is missing or wrong"
    )
    playground.button("Try again").press("Enter")
    playground.add("API key", "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("The server refused that key.")
    playground.add("API key", API_KEY)

    playground.fill(Message="Hello")
    playground.run(pieces.say("Welcome"))
    assert playground.answers() == ["Welcome", "Welcome"]

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    command = copy_as_curl(playground.off)
    assert page.evaluate("navigator.clipboard.readText()") == command
    assert API_KEY not in command
    assert paste_in_a_shell(command, tmp_path, DRYSTREAM_API_KEY=API_KEY) == "Welcome"

    stored = page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert "Hello" in stored
    assert API_KEY not in stored
    page.reload()
    expect(playground.field("API key")).to_be_focused()


@pytest.mark.parametrize(
    "breakers",
    [["x" * 41], [10**6], [-1], [1.5], 7, list(range(257))],
    ids=lambda each: str(each)[:9],
)
def test_breakers_are_refused_as_when_generating(pieces, breakers):
    body = {"prompt": "Say", "dry_sequence_breakers": breakers}
    response = pieces.http.post("/breakers", json=body)
    assert response.status_code == 400
    assert response.json() == pieces.http.post("/completion", json=body).json()


@pytest.mark.full
def test_a_loop_is_marked_where_it_was_caught(qwen3, playground):
    line = "The 🦀 waits by the river until the lamps come on.\n"
    playground.open(qwen3.url)
    playground.fill(Message="Go")
    playground.field("On a loop").select_option("recover")
    playground.run(qwen3.say("<think>", line * 6, line * 30))

    before_each_mark = """box => [...box.querySelectorAll("mark.loop")].map(mark => {
        const range = new Range();
        range.setStart(box, 0);
        range.setEndBefore(mark);
        return range.toString();
    })"""
    for side in (playground.off, playground.on):
        (thought,) = side.locator(".reasoning .output").evaluate(before_each_mark)
        assert thought.strip() == (line * 5).strip()
        *recovered, ended = side.locator(".answer").evaluate(before_each_mark)
        assert [text[-9:] for text in recovered] == ["come on.\n"] * 2
        assert ended == side.locator(".answer").text_content()
        expect(side.get_by_role("status")).to_contain_text("Ended at a loop")
    playground.on.locator("mark.loop").first.hover()
    expect(playground.explanation).to_contain_text("so the thought was closed")


@pytest.mark.full
def test_on_a_phone_the_explanation_does_not_stay_over_the_settings(qwen3, browser):
    phone = {"viewport": {"width": 375, "height": 600}, "has_touch": True}
    with browser.new_context(**phone) as context:
        playground = Playground(context.new_page())
        playground.open(qwen3.url)
        playground.fill(Message="Go")
        playground.run(qwen3.say(*COLOURS))
        mark = playground.on.locator(".answer mark")

        mark.tap()
        expect(playground.explanation).to_be_visible()
        playground.button("Reset settings").scroll_into_view_if_needed()
        expect(playground.explanation).to_be_hidden()

        mark.tap()
        expect(playground.explanation).to_be_visible()
        playground.on.get_by_role("heading").tap()
        expect(playground.explanation).to_be_hidden()


@pytest.mark.full
def test_the_api_docs_need_no_other_host(qwen3, playground):
    page = playground.page
    page.goto(f"{qwen3.url}/docs")
    page.get_by_text("/v1/chat/completions", exact=True).click()
    expect(page.get_by_text("finish_reason").first).to_be_visible()
    assert "Could not resolve reference" not in page.content()
