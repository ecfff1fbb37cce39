import httpx
import pytest

from harness.clients.browser import Playground, chromium


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session.

    While Playwright runs, no other test could call `asyncio.run`.
    """
    with chromium() as browser:
        yield browser


@pytest.fixture
def playground(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        playground = Playground(context.new_page())
        yield playground
    assert playground.faults == []
    assert (
        len({httpx.URL(request.url).netloc for request in playground.requests}) == 1
    ), "it called another host"
