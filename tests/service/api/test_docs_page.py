"""`/docs` in a real browser, which may reach nothing but the server."""

import shutil
from urllib.parse import urljoin

import pytest

from opwire_core.ops import OPS
from tests.sweep import swept

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


def try_out(page, name):
    """The table with the reply to an operation's example."""
    block = page.locator(f".opblock[id$='-{name}']")
    for button in ".opblock-summary-control", ".try-out__btn", ".execute":
        block.locator(button).dispatch_event("click")
    return block.locator(".live-responses-table")


@pytest.mark.parametrize("count", [1, *swept([None])])
def test_try_it_out_succeeds_for_every_op_with_no_internet(server, http, tmp_path, count):
    operations = [*OPS, *(f"{op.name}_backward" for op in OPS.values() if op.differentiable)]
    outside = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 1500})
        page.route(
            lambda url: not url.startswith(server.url),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.goto(server.url)
        assert page.url == f"{server.url}/docs"

        statuses = {}
        document = http.get("/openapi.json").json()
        for index, name in enumerate(("program", "v2_infer", *operations[:count])):
            if index > 2:  # Each click redraws the whole page, so the rest are shown one by one.
                paths = {
                    path: methods
                    for path, methods in document["paths"].items()
                    if methods.get("post", {}).get("operationId") == name
                }
                schemas = {
                    model: schema
                    for model, schema in document["components"]["schemas"].items()
                    if model.startswith(name) or (model[0].isupper() and model != "ProgramRequest")
                }
                part = {"paths": paths, "components": document["components"] | {"schemas": schemas}}
                page.evaluate("x => ui.specActions.updateJsonSpec(x)", document | part)
            reply = try_out(page, name)
            statuses[name] = reply.locator("tbody .response-col_status").inner_text()
            if name == "divide":
                assert "4.5" in reply.inner_text()
                page.screenshot(path=tmp_path / "docs.png")
            page.locator(".is-open.opblock .opblock-summary-control").dispatch_event("click")
        browser.close()
    assert statuses == dict.fromkeys(statuses, "200")
    assert outside == []


@pytest.mark.full_sweep
def test_the_page_works_under_a_path_prefix_that_the_server_knows_nothing_of(server, http):
    prefix, strays = f"{server.url}/team/opwire/", []

    def as_a_proxy(route):
        if not route.request.url.startswith(prefix):
            strays.append(route.request.url)
        url = route.request.url.replace(prefix, f"{server.url}/")
        route.fulfill(response=route.fetch(url=url))

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.route(lambda url: url.startswith(server.url), as_a_proxy)
        page.goto(f"{prefix}docs")
        assert "4.5" in try_out(page, "divide").inner_text()
        browser.close()
    assert strays == []
    for path in "", "docs/":
        assert urljoin(prefix + path, http.get(f"/{path}").headers["Location"]) == f"{prefix}docs"
