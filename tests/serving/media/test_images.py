"""Images, from HTTP through the real processor and encoder of a tiny vision model."""

import json
import re
from io import BytesIO

import anthropic
import pytest
from PIL import Image

from harness.clients.moves import CHAT, TEXT, Stream, assert_alike
from harness.inputs import images
from harness.inputs.chats import assistant, call, result, user
from harness.inputs.images import asking, data_url, openai_part, picture, png, saved
from harness.servers.image_host import serving_images
from harness.servers.server import eventually
from harness.tiny_models.vision import MOST_IMAGE_TOKENS, PLACEHOLDER
from tests.serving.conftest import API_KEY

GREEDY = {"temperature": 0, "max_tokens": 8, "reasoning_format": "none"}


def chat(server, *messages, **fields):
    return server.post(CHAT, messages=list(messages), **GREEDY | fields)


def scores(server, *messages, **fields):
    """Of the first token's best candidates. Any change to the prompt changes them."""
    reply = chat(server, *messages, max_tokens=1, top_logprobs=5, **fields)
    (first,) = reply["choices"][0]["logprobs"]["content"]
    return {each["token"]: each["logprob"] for each in first["top_logprobs"]}


def alike(expected):
    return pytest.approx(expected, abs=1e-3)


def refusal(server, *messages, route=CHAT):
    response = server.http.post(route, json={"messages": list(messages)})
    assert response.status_code == 400, response.text
    return response.json()["error"]


def test_props_and_the_list_of_models_show_what_each_model_is(media):
    assert media.props()["modalities"] == {"vision": True, "audio": False}
    listed = media.http.get("/v1/models").json()["data"]
    assert [(each["meta"]["kind"], each["meta"]["vision"]) for each in listed] == [
        ("generation", True),
        ("embedding", False),
        ("rerank", False),
    ]


def test_prompts_that_differ_only_in_an_image_share_no_cache(media):
    def ask(seed):
        reply = chat(media, asking(png(seed, 512, 512)))
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return reply["choices"][0]["message"]["content"], cached

    (first, _), (other, cached_of_other), (again, cached_again) = map(ask, (1, 2, 1))
    assert (again, cached_again) == (first, 256)
    assert other != first
    assert cached_of_other == 0


def test_each_of_several_images_stays_in_its_place(media):
    small, wide, other = png(3), png(4, 256, 64), png(5)
    expected = scores(media, asking(small, wide, other, small), cache_prompt=False)
    assert scores(media, asking(small, wide, other, small)) == alike(expected)
    assert scores(media, asking(other, wide, small, small)) != alike(expected)


def test_every_dialect_shows_the_same_images_from_the_user_and_a_tool(media):
    mine, returned = png(6), png(7, 128, 96)
    expected = chat(
        media,
        asking(mine, text="Look"),
        assistant("", call("1", "shoot", "{}")),
        result("1", [openai_part(returned)]),
    )
    use = {"type": "tool_use", "id": "1", "name": "shoot", "input": {}}
    outcome = {"type": "tool_result", "tool_use_id": "1"}
    turns = [
        user([images.anthropic_part(mine), {"type": "text", "text": "Look"}]),
        assistant([use]),
        user([outcome | {"content": [images.anthropic_part(returned)]}]),
    ]
    message = media.post("/v1/messages", messages=turns, **GREEDY)
    output = {"type": "function_call_output", "call_id": "1"}
    items = [
        user([images.responses_part(mine), {"type": "input_text", "text": "Look"}]),
        {"type": "function_call", "call_id": "1", "name": "shoot", "arguments": "{}"},
        output | {"output": [images.responses_part(returned)]},
    ]
    response = media.post("/v1/responses", input=items, **GREEDY)

    text = expected["choices"][0]["message"]["content"]
    assert message["content"][0]["text"] == text
    assert response["output"][0]["content"][0]["text"] == text
    assert all("warnings" not in each for each in (expected, message, response))
    count = expected["usage"]["prompt_tokens"]
    assert response["usage"]["input_tokens"] == count
    client = anthropic.Anthropic(base_url=media.url, api_key=API_KEY)
    counted = client.messages.count_tokens(model="seeing", messages=turns)
    assert counted.input_tokens == count


def test_an_image_counts_as_its_tokens_up_to_the_end_of_the_context(media):
    screenshot = png(8, 512, 512)
    tokens = media.post("/tokenize", messages=[asking(screenshot)])["tokens"]
    assert tokens.count(media.model.id("<|image_pad|>")) == MOST_IMAGE_TOKENS
    assert chat(media, asking(screenshot))["usage"]["prompt_tokens"] == len(tokens)

    nearly_full = asking(*[screenshot] * 15, text=" a" * 200)
    usage = chat(media, nearly_full, max_tokens=-1, ignore_eos=True)["usage"]
    assert usage["total_tokens"] == 4096

    too_many = user([images.anthropic_part(screenshot)] * 16)
    count = media.post("/v1/messages/count_tokens", messages=[too_many])["input_tokens"]
    message = refusal(media, too_many, route="/v1/messages")["message"]
    assert message == f"prompt is too long: {count} tokens > 4095 maximum"


@pytest.mark.parametrize(
    "stage",
    [
        {"repeat_penalty": 3, "repeat_last_n": 60},
        {"dry_multiplier": 5, "dry_penalty_last_n": 60, "dry_sequence_breakers": []},
    ],
    ids=["repeat penalty", "DRY"],
)
def test_an_image_pushes_no_text_out_of_a_samplers_window(media, stage):
    question = user(
        [{"type": "text", "text": " one two three"}, openai_part(png(9, 512, 512))]
    )
    three = media.model.tokens([" three"])[0]
    fields = {"continue_final_message": True, "logit_bias": {three: 20}}
    fields |= {"temperature": 1, "samplers": ["penalties", "dry"]}
    begun = assistant(" one two")
    plain = scores(media, question, begun, **fields)[" three"]
    lowered = scores(media, question, begun, **fields, **stage).get(" three", -99)
    assert lowered < plain - 0.001


def test_dry_takes_no_image_for_a_repeat(media):
    """Two words repeat. With the images before them, the match would be hundreds."""
    first, second = (openai_part(png(seed, 512, 512)) for seed in (10, 11))
    begun = user([first, " one two three", second, " one two"])
    three = media.model.tokens([" three"])[0]
    fields = {"continue_final_message": True, "logit_bias": {three: 20}}
    fields |= {"temperature": 1, "samplers": ["dry"], "dry_sequence_breakers": []}
    plain = scores(media, begun, **fields)
    fields["dry_multiplier"] = 5
    assert scores(media, begun, dry_allowed_length=10, **fields) == alike(plain)
    assert scores(media, begun, dry_allowed_length=2, **fields) != alike(plain)


def test_a_grammar_and_a_banned_phrase_hold_beside_an_image(media):
    question = asking(png(12))
    schema = {"type": "object", "properties": {"a": {"enum": [1]}}, "required": ["a"]}
    fields = {"enable_thinking": False, "reasoning_format": "auto", "max_tokens": 60}
    reply = chat(media, question, json_schema=schema, **fields)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"a": 1}

    script = media.say("It is a rich tapestry of shapes")
    reply = chat(media, question, banned_strings=["tapestry"], **fields | script)
    content = reply["choices"][0]["message"]["content"]
    assert content.startswith("It is a rich")
    assert "tapestry" not in content


def test_neither_text_nor_token_ids_make_a_placeholder(media):
    pad = media.model.id("<|image_pad|>")
    typed = asking(png(13), text=PLACEHOLDER)
    tokens = media.post("/tokenize", messages=[typed])["tokens"]
    assert tokens.count(pad) == 4
    assert chat(media, typed)["usage"]["prompt_tokens"] == len(tokens)

    raw = media.post(TEXT, prompt=PLACEHOLDER, max_tokens=1)
    assert raw["usage"]["prompt_tokens"] > 10
    response = media.http.post(TEXT, json={"prompt": [1, pad]})
    assert response.status_code == 400
    assert f"{pad} stands for an image" in response.text


def test_a_placeholder_that_the_model_writes_survives_a_rewind(media):
    script = media.say("<|image_pad|>", " one two three")
    reply = chat(media, asking(png(14)), banned_strings=["two"], **script)
    assert " one" in reply["choices"][0]["message"]["content"]


def test_files_as_devices_save_them_look_like_the_plain_picture(media):
    upright = picture(15, 128, 64)
    expected = scores(media, asking(saved(upright)))
    turned = upright.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[0x0112] = 6
    cut_out = upright.convert("RGBA")
    cut_out.putdata(
        [(0,) * 4 if x == (255,) * 4 else x for x in cut_out.get_flattened_data()]
    )
    for file in (
        saved(turned, exif=exif),
        saved(cut_out),
        saved(upright, "WEBP", lossless=True),
        saved(upright, "GIF", save_all=True, append_images=[picture(16, 128, 64)]),
    ):
        assert scores(media, asking(file)) == alike(expected)

    photo = saved(turned, "JPEG", exif=exif)
    as_shown = Image.open(BytesIO(photo)).transpose(Image.Transpose.ROTATE_270)
    assert scores(media, asking(photo)) == alike(scores(media, asking(saved(as_shown))))


def test_a_body_over_8_mib_is_taken_only_for_its_images(media):
    large = saved(picture(17, 2000, 1500), compress_level=0)
    assert len(large) > 2**23
    assert chat(media, asking(large))["usage"]["prompt_tokens"] > 200
    response = media.http.post(CHAT, json={"messages": [user("a" * 2**23)]})
    assert response.status_code == 413


def test_a_bad_image_is_refused_by_name_and_spoils_no_other(media):
    good = png(18)
    cut_off = saved(picture(19), "GIF")[:-100]  # only its decoding can tell
    for file, cause in (
        (cut_off, "the image is damaged"),
        (png(19)[:-40], "the image is damaged"),
        (b"%PDF-1.7", "not a PNG, JPEG"),
        (saved(Image.new("1", (12_000, 12_000))), "max_image_pixels"),
        (png(19, 1000, 2), "the model cannot take this image"),
    ):
        error = refusal(media, asking(good, file))
        assert error["param"] == "messages[0].content[1]"
        assert cause in error["message"]
    expected = scores(media, asking(good), cache_prompt=False)
    assert scores(media, asking(good)) == alike(expected)
    assert media.metric("ray_drystream_moves_total") == 0


def test_a_bad_image_in_the_history_becomes_a_note_and_the_rest_are_seen(media):
    from_mcp = {"type": "image", "mimeType": "image/png", "data": data_url(png(23))}
    bad = [openai_part(b"<svg/>"), openai_part("https://files.example/a.png")]
    history = [
        asking(png(23, 1000, 2)),
        assistant("", call("1", "shoot", "{}")),
        result("1", [*bad, from_mcp]),
    ]
    places = [each.partition(":")[0] for each in chat(media, *history)["warnings"]]
    assert places == [
        f"messages[{m}].content[{p}]" for m, p in ((0, 0), (2, 0), (2, 1))
    ]
    prompt = media.post("/apply-template", messages=history)["prompt"]
    assert (prompt.count("it cannot be read"), prompt.count(PLACEHOLDER)) == (3, 1)


def test_images_far_past_the_context_are_not_all_counted(media):
    error = refusal(media, asking(*[png(8, 512, 512)] * 40))
    assert error["code"] == "context_length_exceeded"
    assert "at least 8256 tokens" in error["message"]


def test_an_image_that_was_counted_long_ago_still_reaches_the_engine(media):
    """The replica has dropped its pixels by then, though vLLM takes them for sent."""
    files = [png(26, 600 + step, 600) for step in range(24)]
    for file in files:
        media.post("/tokenize", messages=[asking(file)])
    expected = scores(media, asking(files[0]), cache_prompt=False)
    assert scores(media, asking(files[0])) == alike(expected)
    eventually(lambda: "Multi-modal cache miss" in media.logs("worker-*"))


def test_many_choices_share_a_new_image(media):
    choices = chat(media, asking(png(24), png(25)), n=4)["choices"]
    assert len({each["message"]["content"] for each in choices}) == 1


def test_a_replica_neither_decodes_nor_encodes_an_image_again(media):
    def hits():
        return media.metric("ray_vllm_mm_cache_hits_total")

    screenshot = png(20, 96, 96)
    chat(media, asking(screenshot))
    before = hits()
    for _ in range(20):
        chat(media, asking(screenshot, text="And now?"), max_tokens=1)
    eventually(lambda: hits() >= before + 20)


def test_a_link_is_fetched_only_from_a_listed_host(media):
    expected = scores(media, asking(png(1)))
    with serving_images() as url:
        assert scores(media, asking(f"{url}/moved")) == alike(expected)
        assert "image_hosts" in refusal(media, asking(f"{url}/away"))["message"]


@pytest.mark.stops_its_server
def test_a_stream_with_images_outlives_its_engine_unchanged(media):
    request = {
        "messages": [asking(png(21), png(22, 512, 512))],
        "max_tokens": 300,
        "ignore_eos": True,
        "repeat_penalty": 1.2,
        "dry_multiplier": 1,
    }
    calm = Stream(media, CHAT, GREEDY | request).result()
    stream = Stream(media, CHAT, GREEDY | request)
    eventually(lambda: stream.events_read, pause=0.01)
    (replica,) = [
        each
        for each in media.descendants("ServeReplica")
        if re.search("seeing.*:model", " ".join(each.cmdline()))
    ]
    for process in replica.children(recursive=True):
        process.kill()
    assert_alike(stream.result(), calm, "images")
    eventually(lambda: media.metric("ray_drystream_moves_total") == 1)


def test_an_images_tokens_are_scored_and_are_never_cut(media):
    messages = [user("one two " * 20), assistant("Yes."), asking(png(40))]
    tokens = media.post("/tokenize", messages=messages)["tokens"]
    from_image = len(tokens) - tokens.index(media.model.id("<|vision_start|>"))

    reply = chat(media, *messages, truncate_prompt_tokens=from_image, prompt_logprobs=1)
    assert reply["usage"]["prompt_tokens"] == from_image
    scored = [int(next(iter(entry))) for entry in reply["prompt_logprobs"][1:]]
    assert scored == tokens[1 - from_image :]

    after_image = len(tokens) - tokens.index(media.model.id("<|vision_end|>")) - 1
    for length in (from_image - 1, after_image):
        body = {"messages": messages, "truncate_prompt_tokens": length}
        error = media.http.post(CHAT, json=body).json()["error"]
        assert error["message"].startswith("truncate_prompt_tokens: it would cut an")
