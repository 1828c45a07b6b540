"""The history's page, in a real browser."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from browser import CHROMIUM, chromium
from histories import commit, long_history, night, slowdown, stored, variant
from playwright.sync_api import expect

from buildmatrix.report.history.page import write_page
from buildmatrix.results.history import History
from buildmatrix.results.nights import Change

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


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address_of(tmp_path_factory):
    """Serves the tests' files over HTTP, as GitHub Pages would."""
    root = tmp_path_factory.getbasetemp()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda path: f"http://127.0.0.1:{server.server_port}/{path.relative_to(root)}"
        server.shutdown()


@pytest.fixture
def visit(browser, address_of):
    """Opens a page, or an address. The test fails if the page reports an error or asks for another file."""
    faults, contexts = [], []

    def opened(path, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: is_its_own(request) or faults.append(request.url))
        page.goto(path if isinstance(path, str) else address_of(path))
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
    page = visit(ordinary.as_uri(), offline=True)
    headings = ["What moved lately", "Size by architecture", "Build time", "Runtime", "GPU cover"]
    assert page.locator("h2").all_inner_texts() == headings
    assert ["test_op_1" in text for text in page.locator(".event").all_inner_texts()] == [True, False]
    assert "sm_90" in drawn(page, "size").inner_text()
    assert drawn(page, "build-time").locator(".js-line").count() == 2
    assert "A100" in page.locator("#cover").inner_text()


def test_a_line_steps_at_its_signal_and_not_at_the_new_machine(visit, ordinary):
    plot = drawn(visit(ordinary), "runtime").locator(".plot")
    band, line = plot.evaluate("plot => plot.data.slice(0, 2).map(trace => trace.y)")
    assert line[40] / line[38] == pytest.approx(1.3, rel=0.05)
    assert line[50] / line[40] == pytest.approx(1, rel=0.05)
    assert band[20] > line[20]


def test_a_signals_mark_opens_its_report_as_a_page_with_a_way_back(visit, ordinary):
    (ordinary.parent / "reports/00039.md").write_text("# Night\n\n| a | b |\n|---|---|\n| `x` | 1 µs → <img src=x> |\n")
    write_page(History(ordinary.parent))
    page = visit(ordinary)
    page.get_by_label("Variant").select_option(label="cuda13-1")
    drawn(page, "runtime").locator(".annotation rect").last.click(force=True)
    expect(page.locator("h1")).to_have_text("Night")
    assert page.locator("td").all_inner_texts() == ["x", "1 µs → <img src=x>"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_text("Back to the history").click()
    expect(page.get_by_label("Variant")).to_have_value("cuda13-1")


def test_a_view_survives_a_link_a_reload_and_back(visit, ordinary):
    def view_of(page):
        figure = drawn(page, "runtime")
        controls = [control.input_value() for control in page.locator("#filters select, #filters input").all()]
        return controls, figure.locator("figcaption, .legend").all_inner_texts(), range_of(figure)

    def range_of(figure):
        return figure.locator(".plot").evaluate("plot => plot.layout.xaxis.range")

    page = visit(ordinary)
    page.get_by_label("Variant").select_option(label="cuda13-1")
    page.get_by_label("Benchmark").fill("op_0")
    box = drawn(page, "runtime").locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 3, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 2 / 3, box["y"] + 50, steps=5)
    page.mouse.up()
    expect(page.get_by_label("From")).not_to_have_value("")
    chosen = view_of(page)
    assert chosen[0][:2] == ["cuda13-1", "op_0"] and chosen[2] == pytest.approx([30, 60], abs=2)
    assert view_of(visit(page.url)) == chosen
    page.reload()
    assert view_of(page) == chosen
    page.locator("#runtime .reports a").click()
    page.go_back()
    assert view_of(page) == chosen
    drawn(page, "runtime").locator(".nsewdrag").dblclick(force=True)
    expect(page.get_by_label("From")).to_have_value("")


def test_the_filters_choose_a_variant_and_a_benchmark(visit, ordinary):
    page = visit(ordinary)
    page.get_by_label("Variant").select_option(label="cuda13-1")
    assert page.locator("#size figcaption").all_inner_texts() == ["cuda13-1: 10.01 MB, +0.1% since 2024-01-01"]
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
            commit=commit(1, HOSTILE), signals=[slowdown(1, HOSTILE, HOSTILE, subject=HOSTILE)],
        ),
    ]  # fmt: skip
    page = visit(page_of(tmp_path, nights))
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.locator(".event").inner_text().count(HOSTILE) == 3
    assert page.locator("#cover .gpu").inner_text() == HOSTILE
    figure = drawn(page, "runtime")
    assert figure.locator("figcaption").inner_text() == HOSTILE
    figure.locator(".plot").evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 1}])")
    expect(figure.locator(".hovertext")).to_contain_text("<b>bold</b>")
    assert (page.locator("img, b").count(), page.title()) == (0, f"{HOSTILE}: build history")


def test_a_history_of_one_broken_night_says_what_was_not_measured(visit, tmp_path):
    broken = variant(size=None, status="failed", reason="It does not compile.", has_failed=True)
    page = visit(page_of(tmp_path, [night(0, [broken])]))
    assert "It does not compile." in page.locator(".event").inner_text()
    assert page.locator("#headline").inner_text() == "Still worse: 1 broken variant."
    assert page.locator("#size .empty:visible, #runtime .empty:visible").all_inner_texts() == ["Not measured."] * 2


def signal(number, name="t.py::test_a", ratio=1.3, variant="v", **fields):
    """Return a signal from a commit that no night measured."""
    changes = {"ratio": ratio, "head": 1e-3 * (ratio or 1)} | fields
    return slowdown(500 + number, variant, name, subject=f"Culprit {number}").model_copy(update=changes)


def timed(ratio=None, seconds=1e-3, **fields):
    return variant(times={"t.py::test_a": (seconds, ratio)}, **fields)


def test_a_step_is_put_down_to_its_worst_culprit_and_not_to_the_nights_commit(visit, tmp_path):
    signals = [signal(1, ratio=1.5), signal(2, ratio=3.0)]
    readme = commit(1, "Edit the README")
    nights = [night(0, [timed()]), night(1, [timed(4.5, 4.5e-3)], 0, commit=readme, signals=signals)]
    figure = drawn(visit(page_of(tmp_path, nights)), "runtime")
    worst = signals[1].commit.hash[:7]
    assert (
        figure.locator(".reports a").inner_text()
        == f"▼ {worst}: runtime of test_a 3.0x (1.00 ms → 3.00 ms), and 1 more"
    )
    figure.locator(".plot").evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 1}])")
    expect(figure.locator(".hovertext")).to_contain_text("Culprit 2")
    assert "README" not in figure.text_content()
    assert readme.hash[:7] not in figure.locator(".xaxislayer-above").text_content()


@pytest.mark.parametrize("reference", [0, 2])
def test_a_night_without_a_ratio_is_a_marked_break_and_no_step_when_the_machine_changes(visit, tmp_path, reference):
    nights = [night(0, [timed()]), night(1, [timed(1.0)], 0), night(2, [timed()], 0)]
    nights += [night(3, [timed(1.0)], reference), night(4, [timed(1.0, 2e-3)], reference, machine="slower")]
    figure = drawn(visit(page_of(tmp_path, nights)), "runtime")
    line = figure.locator(".plot").evaluate("plot => plot.data[1].y")
    assert [value for value in line if value] == pytest.approx([2] * 5)
    assert "A break" in figure.inner_text() and "2024-01-03" in figure.locator(".break").inner_text()


def test_of_twenty_signals_the_worst_comes_first_and_all_are_counted(visit, tmp_path):
    signals = [signal(1, f"t.py::test_op_{number}", 4.0 if number == 13 else 1.11) for number in range(20)]
    times = {each.name: (1e-3, each.ratio) for each in signals}
    page = visit(
        page_of(tmp_path, [night(0, [variant(times=times)]), night(1, [variant(times=times)], 0, signals=signals)])
    )
    shown = page.locator(".event li:visible").all_inner_texts()
    assert len(shown) == 5 and "test_op_13 4.0x" in shown[0]
    assert page.locator(".event summary").inner_text() == "15 more, of 20"
    assert page.locator("#runtime figcaption").all_inner_texts() == [each.name for each in signals], "op_2, then op_10"


def test_the_last_of_200_nights_loses_a_gpu_and_all_stays_legible_on_a_phone(visit, tmp_path):
    cover = {f"GPU {number}": "native" for number in range(21)}
    parts = {f"device code sm_{number}": 10**6 for number in (100, 103, 110, 120, 70, 75, 80, 86, 87, 89, 90)}
    nights = [night(n, [variant(size=11 * 10**6, size_parts=parts, cover=cover)], 0 if n else None) for n in range(199)]
    grown = parts | {"device code sm_90": 1_500_000}
    last = variant(size=11_500_000, size_parts=grown, cover=cover | {"GPU 7": "none"})
    bigger = signal(1, "total", 1.045, metric="size", base=11e6, head=11.5e6)
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    page = visit(page_of(tmp_path, [*nights, night(199, [last], 0, signals=[bigger])]), **phone)
    assert page.locator("#cover .now").all_inner_texts() == ["native"] * 7 + ["none (was native)"] + ["native"] * 13
    assert page.locator("#cover .strip").nth(7).locator("span").last.bounding_box()["width"] >= 4
    boxes = [label.bounding_box() for label in page.locator("#cover .gpu").all()]
    assert all(above["y"] + above["height"] <= below["y"] for above, below in pairwise(boxes))
    legend = drawn(page, "size").locator(".legend span")
    assert legend.all_inner_texts()[3:6] == ["sm_100 1 MB", "sm_90 1.5 MB (+500 kB)", "sm_89 1 MB"]
    assert len(set(legend.evaluate_all("spans => spans.map(span => span.style.cssText)"))) == 11
    assert "since the reference, sm_90 +500 kB" in page.locator(".event").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_what_is_still_worse_comes_first_and_what_was_mended_says_so(visit, tmp_path):
    broken = variant(size=None, status="failed", reason="It does not compile.", has_failed=True)
    gain = Change(variant="v", metric="runtime", name="t.py::test_b", base=2e-3, head=1e-3, ratio=0.5)
    nights = [
        night(0, [timed()]),
        night(1, [timed(3.0)], 0, signals=[signal(1, ratio=3.0)]),
        night(2, [timed(1.0)], 1, signals=[signal(2, "t.py::test_b", 2.0), signal(3, "t.py::test_c", 1.2)]),
        night(3, [broken], 2),
        night(4, [timed(1.0)], 2, improvements=[gain]),
        night(5, [timed(1.0)], 4),
    ]
    page = visit(page_of(tmp_path, nights))
    assert (
        page.locator("#headline").inner_text().startswith("Still worse: 2 signals. The worst: runtime of test_a 3.0x")
    )
    standing, others = (group.locator(".event").all_inner_texts() for group in page.locator(".group").all())
    assert ["test_c" in standing[0], "test_a" in standing[1], len(standing)] == [True, True, 2]
    assert ["Mended on 2024-01-05" in text for text in others] == [False, True, True]


def test_a_filter_finds_a_former_name_and_an_old_event(visit, tmp_path):
    def named(number, name, signals):
        record = variant(times={name: (1e-3, 1.0 if number else None)})
        return night(number, [record], number - 1 if number else None, signals=signals, benchmarks={name: "code"})

    old, new = "t.py::test_before", "t.py::test_after"
    nights = [named(0, old, []), named(1, old, [signal(1, old)])]
    nights += [named(number, new, [signal(number, "t.py::test_other")]) for number in range(2, 10)]
    page = visit(page_of(tmp_path, nights))
    for text in ("test_before", "test_after"):
        page.get_by_label("Benchmark").fill(text)
        assert page.locator("#runtime figcaption").all_inner_texts() == [new]
        assert ["Culprit 1" in event for event in page.locator(".event:visible").all_inner_texts()] == [True]
