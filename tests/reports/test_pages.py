import csv
import functools
import http.server
import re
import shutil
import threading

import pytest

from diffnat_jax.reports import pages
from diffnat_jax.reports.comparison import Comparison
from tests.reports.entrants import entrant

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
NAMES = ['=1+1,"é" <img src=x>', "<!--<script> $x_$", "long-" * 30]
SIZES = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 720}}
TRIALS = 6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    comparison = Comparison(
        [entrant({"psnr": n}, 0, name, 0.1, n, True, width=n) for n, name in enumerate(NAMES)]
    )
    folder = tmp_path_factory.mktemp("pages")
    for write in (pages.report, pages.ballot):
        (folder / f"{write.__name__}.html").write_text(write(comparison), "utf-8")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, folder):
    errors, contexts = [], []

    def opened(name="report", size="desktop", beside=None, script="", root=None):
        contexts.append(beside.context if beside else browser.new_context(viewport=SIZES[size]))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(script)
        page.goto(f"{root or folder.as_uri()}/{name}.html")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not errors


def candidate(page, code):
    source = page.evaluate("code => study.pictures[code][nextTrial()]", code)
    return page.locator(f'#options figure:has(img[src="{source}"])')


def vote(page, *choices):
    for code in choices:
        (candidate(page, code).locator("button") if code else page.locator("#none")).click()


def codes(page):
    return page.evaluate("[...names.keys()]")


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


def tally(page):
    return page.locator("#tally td:nth-child(2)").all_text_contents()


def test_names_are_text_and_never_beside_an_image_that_is_voted_on(visit, folder):
    page = visit()
    assert page.locator("#settings tr > th:first-child").all_inner_texts()[1:] == NAMES
    named = page.eval_on_selector_all("#samples img", "images => images.map(x => x.src)")
    voted_on = page.evaluate("Object.values(study.pictures).flat()")
    assert named and len(voted_on) == 3 * TRIALS and not set(named) & set(voted_on)
    page.click("#start")
    vote(page, codes(page)[0])
    page.reload()
    assert not page.is_visible("#samples") and not page.is_visible("#tally")
    assert page.inner_text("#progress") == f"1 of {TRIALS} votes"
    ballot = (folder / "ballot.html").read_text("utf-8")
    assert not re.search("long-|x_|img src=x|psnr", re.sub('"data:[^"]*"', "", ballot))
    assert not re.search(r'(src|href)="(?!data:)', (folder / "report.html").read_text("utf-8"))


def test_a_double_click_is_one_vote_and_the_last_can_be_undone(visit):
    page = visit()
    page.dblclick("#start")
    page.dblclick("#none", delay=40)
    page.locator("#options button").first.dblclick(delay=40)
    assert page.inner_text("#question").startswith("3 of")
    vote(page, *[None] * (TRIALS - 2))
    assert "last" in page.inner_text("#question")
    page.click("#undo")
    assert page.inner_text("#question").startswith(f"{TRIALS} of")


def test_tabs_of_a_served_page_share_their_votes_and_voters_keep_their_own(visit, folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        first = visit(root=(root := f"http://127.0.0.1:{server.server_port}"))
        second = visit(beside=first, root=root)
        server.shutdown()
    a, b, _ = codes(first)
    for page in (first, second):
        page.click("#start")
    vote(first, a, a)
    second.get_by_text("3 of 6.").wait_for()
    vote(second, b)
    second.click("#close")
    second.fill("#voter", "another")
    second.click("#start")
    vote(second, None)
    first.click("#close")
    first.locator("#tally").get_by_text("2 of 4").wait_for(state="attached")
    assert tally(first) == ["2 of 4 (50%)", "1 of 4 (25%)", "0 of 4 (0%)", "1 of 4 (25%)", "2"]


def test_voters_files_pool_into_the_reports_tally(visit, tmp_path):
    report, paths = visit(), [tmp_path / f"{name}.csv" for name in "abc"]
    a, b, _ = codes(report)
    for path, choices in zip(paths, [(a, a), (b, None)], strict=False):
        ballot = visit("ballot")
        ballot.fill("#voter", '=A, "B"')  # two people with one name
        ballot.click("#start")
        candidate(ballot, a).locator("select").select_option("7" if choices[1] else "8")
        vote(ballot, *choices)
        ballot.click("#close")
        rows = saved(ballot, path)
    assert ["0", "", "0", "8", '\'=A, "B"', a] in rows
    with paths[1].open("w", encoding="utf-8", newline="") as stream:  # as a spreadsheet may
        csv.writer(stream, delimiter=";").writerows(rows)
    paths[2].write_text("image,run\n0,x\n")
    report.click("#result summary")
    report.set_input_files("#files", [*paths, *paths])
    report.get_by_text("c.csv was left out").wait_for()
    assert tally(report) == ["2 of 4 (50%)", "1 of 4 (25%)", "0 of 4 (0%)", "1 of 4 (25%)", "2"]
    assert "likeness 7.5" in report.inner_text("#tally")
    assert ["0", f"'{NAMES[0]}", "1", "7", '\'=A, "B"', a] in saved(report, tmp_path / "all.csv")


def test_without_storage_the_page_says_so_and_asks_before_it_is_left(visit):
    page = visit(script="Object.defineProperty(window, 'localStorage', {get() { throw 1 }})")
    assert page.is_visible("#unsaved")
    page.click("#start")
    vote(page, None, None)
    assert page.inner_text("#question").startswith("3 of")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()  # Chromium can crash if it is closed while it asks


@pytest.mark.parametrize("size", SIZES)
def test_it_fits_the_screen_and_works_by_keyboard(visit, size):
    page, (width, height) = visit(size=size), SIZES[size].values()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    scales = page.eval_on_selector_all("#panels img", "x => x.map(y => y.width / y.naturalWidth)")
    assert min(scales) > 0.95 and page.get_by_alt_text("KC term").count() == 1
    page.focus("#start")
    page.keyboard.press("Enter")
    for trial in range(1, 3):
        page.locator("#none:enabled").wait_for()
        assert page.inner_text(":focus").startswith(f"{trial} of")
        for part in page.locator("#question, #options figure, #trial .buttons").all():
            x, y, across, down = part.bounding_box().values()
            assert 0 <= x <= x + across <= width and 0 <= y <= y + down <= height
        assert page.locator("#options img").first.bounding_box()["width"] > 150
        for key in ("Tab", "Tab", "Tab"):
            page.keyboard.press(key)
        assert page.get_attribute(":focus img", "alt") == "Image 2 is the best"
        page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.get_by_text(f"2 of {TRIALS} votes").wait_for()
    assert page.inner_text(":focus") == "Continue voting"
