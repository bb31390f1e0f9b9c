"""`eval --report`, in Debian's Chromium."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.support.harness import Run, shardvox
from tests.support.scored import score

pytestmark = pytest.mark.reference
MARKUP = '</script><img src=x onerror="document.title=1"><!--<script>&amp;REPORT_CONTENT'


@pytest.fixture
def browse() -> Iterator[Callable[[Path], Any]]:
    """Opens a file. The page may raise no error, and ask for nothing but itself."""
    from playwright.sync_api import sync_playwright

    faults: list[object] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(path: Path) -> Any:
            page = browser.new_page(offline=True)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda message: faults.append(message.text))
            page.on("request", lambda r: r.url == path.as_uri() or faults.append(r.url))
            page.goto(path.as_uri())
            return page

        yield open_page
    assert faults == []


def keys(page: Any) -> list[str]:
    return page.locator("tbody td:nth-child(2)").all_text_contents()


def test_the_table_sorts_filters_and_plays(browse: Callable, tmp_path: Path) -> None:
    texts = {"same": ("a b c", "a b c"), "worse": ("x b", "a b c"), "better": ("a b y", "z")}
    rows = [
        {"key": key, "target": "a b c", "own": own, "other": other, "group": key[0]}
        for key, (own, other) in texts.items()
    ]
    score(rows, tmp_path)
    page = browse(tmp_path / "report.html")
    assert page.locator("#totals strong").all_text_contents() == ["33.3%", "26.7%", "0.0 points"]
    assert page.locator("#plots h2").all_text_contents() == ["WER by group", "WER by duration"]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".bar:not(.other) .rate").all()]
    assert widths[:3] == pytest.approx([widths[2] / 2, 0, widths[2]], abs=1) and widths[2] > 0

    assert keys(page) == ["worse", "better", "same"]
    assert page.locator("tbody tr").first.locator("del").all_text_contents() == ["a", "c"]
    for order in (["worse", "same", "better"], ["better", "same", "worse"]):
        page.get_by_role("button", name="Change").click()
        assert keys(page) == order
    page.select_option("#change", label="Got better")
    assert keys(page) == ["better"]
    page.select_option("#change", index=0)
    page.fill("#search", "X B")
    assert keys(page) == ["worse"]
    page.locator("#confusions button", has_text="y").click()
    assert keys(page) == ["better"]

    page.locator(".play").click()
    page.wait_for_function("() => document.querySelector('audio').currentTime > 0")
    assert page.evaluate("document.querySelector('audio').duration") == pytest.approx(1.5, abs=0.2)


def test_markup_stays_text(browse: Callable, tmp_path: Path) -> None:
    name = '"><img src=x onerror=alert(1)>.wav'
    row = {"key": MARKUP, "target": MARKUP, "own": "<b>bold</b>", "other": "<i>", "group": MARKUP}
    score([row], tmp_path, audio=name)
    page = browse(tmp_path / "report.html")
    assert keys(page) == [MARKUP]
    assert page.locator("tbody span[title]").get_attribute("title") == name
    assert MARKUP in page.locator("#plots").text_content()
    assert page.locator("tbody ins").all_text_contents() == ["<b>bold</b>", "<i>"]
    assert page.locator("img, b, i").count() == 0


def test_a_large_set_gives_a_small_page(browse: Callable, tmp_path: Path) -> None:
    said = "one two three four five six seven eight nine ten eleven twelve"
    rows = [
        {"key": f"u{i}", "target": said, "own": f"{said} {i}", "other": said, "group": i % 1000}
        for i in range(100_000)
    ]
    rows[77_777]["own"] = ""
    score(rows, tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 10_000_000
    page = browse(tmp_path / "report.html")
    assert "in 1,200,000 words" in page.locator("#totals").text_content()
    assert (len(keys(page)), keys(page)[0]) == (100, "u77777")
    assert "2,000 worst or most changed of 100,000" in page.locator("#limits").text_content()
    page.click("#more")
    assert len(keys(page)) == 200


def test_eval_reports_each_manifest(
    browse: Callable, tuned: Run, toy: Path, tmp_path: Path
) -> None:
    manifests = [toy / "held.jsonl", toy / "few.jsonl"]
    shardvox("eval", tuned.final, *manifests, "--report", tmp_path / "out.html", ranks=2)
    page = browse(tmp_path / "out.html")
    assert (len(keys(page)), page.locator("#change").is_visible()) == (5, False)
    page.select_option("#manifest", index=1)
    assert len(keys(page)) == page.locator(".play").count() == 11
