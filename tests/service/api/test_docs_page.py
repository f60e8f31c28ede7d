"""`/docs` in a real browser, which may reach nothing but the server."""

import shutil

import pytest

from opwire_core.ops import OPS

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_try_it_out_succeeds_for_every_op_with_no_internet(server, tmp_path):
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
        for name in (*operations, "program", "v2_infer"):
            block = page.locator(f".opblock[id$='-{name}']")
            for button in ".opblock-summary-control", ".try-out__btn", ".execute":
                block.locator(button).dispatch_event("click")
            status = block.locator(".live-responses-table tbody .response-col_status")
            statuses[name] = status.inner_text()
            if name == "divide":
                assert "4.5" in block.locator(".live-responses-table").inner_text()
                page.screenshot(path=tmp_path / "docs.png")
            block.locator(".opblock-summary-control").dispatch_event("click")
        browser.close()
    assert statuses == dict.fromkeys(statuses, "200")
    assert outside == []
