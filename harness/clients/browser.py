"""Headless Chromium, and the playground as a user works it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from harness.data import lacking

expect.set_options(timeout=30_000)

_STAY_OFF_THE_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        lacking("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", *_STAY_OFF_THE_NETWORK]
        )
        yield browser
        browser.close()


class Playground:
    def __init__(self, page):
        self.page = page
        self.off = page.get_by_role("region", name="DRY off")
        self.on = page.get_by_role("region", name="DRY on")
        self.explanation = page.get_by_role("tooltip")
        self.requests = []
        self.faults = []
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._note_violation)

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def open(self, url):
        self.page.goto(url)
        expect(self.button("Run both")).to_be_visible()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def fill(self, **values):
        """By each field's label, with an underscore for a space."""
        for label, value in values.items():
            self.field(label.replace("_", " ")).fill(str(value))

    def add(self, label, entry):
        self.field(label).fill(entry)
        self.field(label).press("Enter")

    def run(self, script=None):
        """`script` is what `Endpoint.say` returned."""
        if script:
            self.fill(Seed=script["seed"])
        self.button("Run both").click()
        self.wait()

    def wait(self):
        expect(self.button("Stop")).to_be_disabled(timeout=120_000)

    def answers(self):
        return [side.locator(".answer").text_content() for side in (self.off, self.on)]

    def notices(self):
        return self.page.locator(".notice:visible").all_text_contents()

    def last_bodies(self):
        """The off side's, then the on side's."""
        bodies = [
            request.post_data_json
            for request in self.requests
            if request.url.endswith("/completions")
        ]
        return sorted(bodies[-2:], key=lambda body: "dry_trace" in body)
