import json
import os
import urllib.error
import urllib.parse
import urllib.request
from importlib.util import find_spec

import browser
import pytest

import batchline as bl

LOOPBACK_ONLY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Client:
    """Asks a viewer what its page would."""

    def __init__(self, url):
        self.url = url
        self.origin, self.token = url.split("/?token=")

    def get(self, path, headers=None, method="GET", **query):
        query = urllib.parse.urlencode({"token": self.token} | query)
        request = urllib.request.Request(f"{self.origin}{path}?{query}", headers=headers or {}, method=method)
        try:
            response = LOOPBACK_ONLY.open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def ask(self, question, **query):
        status, _, body = self.get(f"/api/{question}", **query)
        assert status == 200, body
        return json.loads(body)


@pytest.fixture
def client_of():
    return Client


@pytest.fixture
def serve():
    """Views a dataset until the test ends."""
    viewers = []

    def start(ds):
        viewers.append(bl.view(ds, browser=False, block=False))
        return Client(viewers[-1].url)

    yield start
    for viewer in viewers:
        viewer.close()


@pytest.fixture(scope="module")
def window():
    if not (find_spec("selenium") and all(browser.programs())):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs selenium, chromium and chromedriver")
    window = browser.Page()
    yield window
    window.driver.quit()


@pytest.fixture
def page(window, serve):
    """Opens a dataset in the browser. No script may fail, and nothing may be loaded from elsewhere."""

    def show(ds, address=""):
        window.client = serve(ds)
        window.resize(1280, 800)
        window.open(window.client.url + address)
        return window

    window.errors()
    yield show
    loaded = window.run("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert [name for name in loaded if not name.startswith((window.client.origin, "data:"))] == []
    assert window.errors() == []
    window.open("about:blank")
