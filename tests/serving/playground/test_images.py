"""Images in the playground."""

from playwright.sync_api import expect

from harness.inputs.images import data_url, png
from tests.serving.conftest import API_KEY


def test_an_attached_image_is_sent_and_stays_with_its_turn(media, playground):
    page = playground.page
    page.goto(media.url)
    playground.add("API key", API_KEY)
    with page.expect_file_chooser() as chooser:
        playground.button("Attach an image").click()
    chooser.value.set_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": png(1)}
    )
    expect(page.get_by_alt_text("Attached image")).to_have_js_property(
        "naturalWidth", 64
    )
    expect(playground.field("Model")).to_be_hidden()  # the others generate nothing

    playground.fill(Message="What is this?")
    playground.run(media.say("</think>", "Shapes."))
    assert playground.answers() == ["Shapes."] * 2
    playground.on.get_by_role("button", name="Continue").click()
    playground.fill(Message="How many?")
    playground.run(media.say("</think>", "Six."))

    first, _, second = playground.last_bodies()[0]["messages"]
    assert first["content"][0]["image_url"]["url"] == data_url(png(1))
    assert second["content"] == "How many?"
    assert playground.notices() == []
