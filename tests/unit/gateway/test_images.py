"""What the gateway makes of images, short of asking a model."""

import asyncio
import base64
from unittest.mock import Mock

import pytest
from PIL import Image

from drystream.config import LiveConfig, validate
from drystream.core.image_files import decode, upright_size
from drystream.core.messages import Lane
from drystream.errors import ConfigError, RequestError
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.images.loading import load
from drystream.gateway.images.sent import SentImage
from drystream.gateway.images.viewer import Viewer
from harness.inputs.chats import assistant, result, user
from harness.inputs.images import asking, data_url, openai_part, picture, png, saved
from harness.servers.image_host import serving_images
from tests.unit.conftest import read_request

FILE = png(1)
JPEG = saved(picture(1), "JPEG")
ENCODED = base64.b64encode(FILE).decode()
NOTE = '[A part of type "image_url" is left out here, because only text can be shown.]'


def loaded(*sources, salt=None, **settings):
    sent = [SentImage(f"part[{n}]", "image", each) for n, each in enumerate(sources)]
    files = list(asyncio.run(load(sent, LiveConfig(**settings), salt)).values())
    for file in files:
        if isinstance(file, RequestError):
            raise file
    return files


def without_sight(*messages, **fields):
    chat = read_request(ChatRequest, {"messages": list(messages)} | fields).to_chat()
    return asyncio.run(Viewer().view(chat, None, Lane(), None, Mock()))


@pytest.fixture(scope="module")
def url():
    with serving_images() as url:
        yield url


def test_a_model_that_cannot_see_gets_notes_for_the_history():
    image = openai_part("not even an image")
    viewed = without_sight(
        asking("neither", text="Look"),
        assistant("No."),
        user("Go"),
        result("1", [image]),
    )
    contents = [message["content"] for message in viewed.chat.messages]
    assert contents == [f"{NOTE}\nLook", "No.", "Go", NOTE]
    assert [each.kind for each in viewed.warnings] == ["adapted"]


@pytest.mark.parametrize(
    ("after", "fields"),
    [
        ([], {}),
        ([{"role": "system", "content": "Be brief."}], {}),
        ([assistant("It is")], {"continue_final_message": True}),
    ],
)
def test_it_refuses_an_image_of_the_last_turn(after, fields):
    with pytest.raises(
        RequestError, match=r'messages\[2\].content\[0\]: .*"image_url"'
    ):
        without_sight(user("Hi"), assistant("Hello"), asking(FILE), *after, **fields)


@pytest.mark.parametrize(
    "source",
    [
        ENCODED,
        f" DATA:image/jpeg;charset=utf-8;base64,{ENCODED.rstrip('=')}\n",
        "data:;base64," + base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(FILE).decode(),
    ],
    ids=["bare", "mislabelled", "wrapped", "for URLs"],
)
def test_base64_is_read_as_people_write_it(source):
    assert loaded(source) == loaded(data_url(FILE))
    assert loaded(source)[0].content == FILE


def test_a_salt_parts_the_caches_of_one_image():
    assert loaded(ENCODED, salt="a")[0].digest != loaded(ENCODED, salt="b")[0].digest


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("", {}, "neither data nor a URL"),
        ("file:///etc/hostname", {}, "is not a data URL"),
        ("C:\\café.png", {}, "is not a data URL"),
        (data_url(saved(picture(1), "TIFF")), {}, "is not a PNG"),
        (data_url(JPEG[:-200]), {}, "cut off"),
        (data_url(JPEG[:2] + b"\xff" * 2**16 + JPEG[2:]), {}, "too many small parts"),
        (ENCODED, {"max_total_image_pixels": 64 * 64}, "max_total_image_pixels"),
        ("http://127.0.0.1:99999/", {"image_hosts": "127.0.0.1"}, "InvalidURL"),
        (ENCODED, {"max_images": 1}, "max_images"),
        (ENCODED, {"max_total_image_bytes": len(FILE) + 1}, "max_total_image_bytes"),
        (data_url(png(1, 65, 64)), {"max_image_pixels": 64 * 64}, "max_image_pixels"),
        (data_url(FILE + b" "), {"max_image_bytes": len(FILE)}, "max_image_bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_image(source, settings, message):
    with pytest.raises(RequestError, match=rf"part\[1\]: .*{message}"):
        loaded(ENCODED, source, **settings)


def test_no_link_is_fetched_by_default(url):
    with pytest.raises(RequestError, match="image_hosts"):
        loaded(f"{url}/image")


def test_a_host_may_be_listed_with_its_port_or_as_a_link(url):
    for hosts in ("a.example, 127.0.0.1", f"{url}/".upper(), "*.0.0.1"):
        assert loaded(f"{url}/moved", image_hosts=hosts)[0].content == FILE
    for hosts in ("127.0.0.1:1", "27.0.0.1", "*.127.0.0.1"):
        with pytest.raises(RequestError, match="image_hosts"):
            loaded(f"{url}/image", image_hosts=hosts)
    with pytest.raises(ConfigError, match="is not a host"):
        validate(LiveConfig, {"image_hosts": "a.example/images"}, "config")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/away", '"localhost", which is not among'),
        ("/circle", "TooManyRedirects"),
        ("/gone", "the answer was 404"),
        ("/endless", "max_image_bytes"),
        ("/trickle", "image_timeout"),
    ],
)
def test_a_link_is_held_to_its_bounds(url, path, message):
    settings = {"image_hosts": "127.0.0.1", "max_image_bytes": 2**18}
    timeout = 0.3 if path == "/trickle" else 10
    with pytest.raises(RequestError, match=message):
        loaded(url + path, image_timeout=timeout, **settings)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_the_header_gives_the_size_of_the_decoded_picture(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(picture(1, 30, 20), kind, exif=exif)
    expected = (20, 30) if orientation > 4 else (30, 20)
    assert upright_size(file, "image") == decode(file, "image").size == expected


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("I;16", 0x8000, "PNG", (128, 128, 128)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
    ],
)
def test_other_colour_modes_keep_their_look(mode, colour, kind, expected):
    file = saved(Image.new(mode, (8, 8), colour), kind)
    assert decode(file, "image").getpixel((0, 0)) == expected
