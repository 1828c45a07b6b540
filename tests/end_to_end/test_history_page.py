"""The history's page, in a real browser."""

import pytest
from browser import CHROMIUM, chromium
from histories import commit, long_history, night, slowdown, stored, variant
from playwright.sync_api import expect

from buildmatrix.report.history.page import write_page

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=60_000)
HOSTILE = """</script><img src=x onerror="document.title='run'"><b>bold</b> & <!-- {{ 1 }}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def page_of(path, nights):
    history = stored(path, nights)
    write_page(history)
    return history.page


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    return page_of(tmp_path_factory.mktemp("history"), long_history(nights=90, variants=2, benchmarks=3))


def is_its_own(request):
    return request.is_navigation_request() or request.url.startswith("blob:")


@pytest.fixture
def visit(browser):
    """Opens a page with no network. The test fails if the page reports an error or asks for another file."""
    faults, contexts = [], []

    def opened(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: is_its_own(request) or faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert faults == []


def drawn(page, section):
    figure = page.locator(f"#{section} figure").first
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".ytick").first).to_be_attached()
    return figure


def test_what_moved_comes_first_and_every_section_has_a_chart(visit, ordinary):
    page = visit(ordinary)
    headings = ["What moved lately", "Size by architecture", "Build time", "Runtime", "GPU cover"]
    assert page.locator("h2").all_inner_texts() == headings
    assert ["test_op_1" in text for text in page.locator(".event").all_inner_texts()] == [True, False]
    assert "sm_90" in drawn(page, "size").inner_text()
    assert drawn(page, "build-time").locator(".js-line").count() == 2
    assert "A100" in drawn(page, "cover").inner_text()


def test_a_line_steps_at_its_signal_and_not_at_the_new_machine(visit, ordinary):
    plot = drawn(visit(ordinary), "runtime").locator(".plot")
    band, line = plot.evaluate("plot => plot.data.slice(0, 2).map(trace => trace.y)")
    assert line[40] / line[38] == pytest.approx(1.3, rel=0.05)
    assert line[50] / line[40] == pytest.approx(1, rel=0.05)
    assert band[20] > line[20]


def test_a_signals_mark_opens_its_report(visit, ordinary):
    page = visit(ordinary)
    figure = drawn(page, "runtime")
    link = figure.locator(".reports a").first.get_attribute("href")
    assert (ordinary.parent / link).read_text() == "The report of 00039.\n"
    with page.expect_request(lambda request: request.url.endswith(link)):
        figure.locator(".annotation rect").last.click(force=True)


def test_the_filters_choose_a_variant_and_a_benchmark(visit, ordinary):
    page = visit(ordinary)
    page.get_by_label("Variant").select_option(label="cuda13-1")
    assert page.locator("#size figcaption").all_inner_texts() == ["cuda13-1: 10.01 MB, +0.1% since its first night"]
    page.get_by_label("Benchmark").fill("OP_1")
    assert page.locator("#runtime figcaption").all_inner_texts() == ["test_ops.py::test_op_1[4096]"]
    assert page.locator("#runtime .legend").inner_text() == "cuda13-1"
    (event,) = page.locator(".event:visible").all_inner_texts()
    assert "cuda13-1" in event and "cuda13-0" not in event


def test_it_follows_the_theme_and_fits_a_phone(visit, ordinary):
    page = visit(ordinary, viewport={"width": 360, "height": 700}, is_mobile=True, has_touch=True, color_scheme="dark")
    drawn(page, "runtime")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(13, 17, 23)"
    page.emulate_media(color_scheme="light")
    assert page.evaluate(background) == "rgb(255, 255, 255)"


def test_users_text_stays_text(visit, tmp_path):
    fields = {"size_parts": {HOSTILE: 1000}, "cover": {HOSTILE: "native"}}
    nights = [
        night(0, [variant(HOSTILE, {HOSTILE: (1e-3,)}, **fields)], is_reference=True),
        night(
            1, [variant(HOSTILE, {HOSTILE: (1.3e-3, 1.3)}, **fields)], 0, project=HOSTILE, machine=HOSTILE,
            commit=commit(1, "<b>bold</b>"), signals=[slowdown(1, HOSTILE, HOSTILE, subject=HOSTILE)],
        ),
    ]  # fmt: skip
    page = visit(page_of(tmp_path, nights))
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.locator(".event").inner_text().count(HOSTILE) == 3
    assert HOSTILE in drawn(page, "cover").locator("g.ytick").text_content()
    figure = drawn(page, "runtime")
    assert figure.locator("figcaption").inner_text() == HOSTILE
    figure.locator(".plot").evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 1}])")
    expect(figure.locator(".hovertext")).to_contain_text("<b>bold</b>")
    assert (page.locator("img, b").count(), page.title()) == (0, f"{HOSTILE}: build history")


def test_a_history_of_one_broken_night_says_what_was_not_measured(visit, tmp_path):
    broken = variant(size=None, status="failed", reason="It does not compile.", has_failed=True)
    page = visit(page_of(tmp_path, [night(0, [broken])]))
    assert "It does not compile." in page.locator(".event").inner_text()
    assert page.locator("#size .empty:visible, #runtime .empty:visible").all_inner_texts() == ["Not measured."] * 2
