"""The page of a long history: the time to make it, beside `asv publish` on the same times, and the time to open it."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from timed import timed

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from browser import chromium
from histories import long_history, stored

WRITE_PAGE = """import pathlib, sys
from buildmatrix.report.history.page import write_page
from buildmatrix.results.history import History
write_page(History(pathlib.Path(sys.argv[1])))
"""


def write_json(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


def asv_project(folder, nights):
    """Give asv the same runtimes: a commit for each night, and an environment for each variant."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    write_json(folder / "asv.conf.json", {"version": 1, "project": "p", "repo": ".", "branches": ["main"]})
    write_json(folder / "results/cpu/machine.json", {"version": 1, "machine": "cpu"})
    for night in nights:
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message", night.id], check=True)
        commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
        for variant in night.variants:
            times = {f"time_{n}": [[r.value], [], "1"] for n, r in enumerate(variant.readings["runtime"].values())}
            result = {"version": 2, "commit_hash": commit, "env_name": variant.id, "python": "3", "requirements": {}}
            result |= {"date": int(night.measured.timestamp() * 1000), "env_vars": {}, "durations": {}}
            result |= {"params": {"machine": "cpu", "variant": variant.id}, "results": times}
            result |= {"result_columns": ["result", "params", "version"]}
            write_json(folder / f"results/cpu/{commit[:8]}-{variant.id}.json", result)
    described = {"params": [], "param_names": [], "type": "time", "unit": "seconds", "version": "1"}
    write_json(folder / "results/benchmarks.json", {"version": 2} | {n: described | {"name": n} for n in times})


def seconds_to_open(browser, page_file):
    """Until the first chart is drawn, in a window tall enough to show it."""
    page = browser.new_page(viewport={"width": 1280, "height": 1400})
    started = time.perf_counter()
    page.goto(page_file.as_uri())
    page.locator("#size .plot").first.scroll_into_view_if_needed()
    page.wait_for_selector("#size .ytick", state="attached")
    seconds = time.perf_counter() - started
    page.close()
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--asv", help="the path of asv, the peer")
    arguments = parser.parse_args()
    shape = {"nights": arguments.nights, "variants": 10, "benchmarks": 50}
    with tempfile.TemporaryDirectory() as folder:
        history = stored(Path(folder, "history"), long_history(**shape))
        records = sum(path.stat().st_size for path in history.path.glob("*/*"))
        packed = subprocess.check_output("tar -c nights reports | gzip | wc -c", shell=True, cwd=history.path)
        print(f"records: {records / 1e6:.1f} MB, {int(packed) / 1e6:.1f} MB compressed")
        cost = timed(sys.executable, "-c", WRITE_PAGE, history.path, repeats=3)
        print(f"page: {cost}; {history.page.stat().st_size / 1e6:.1f} MB", flush=True)
        with chromium() as browser:
            times = [seconds_to_open(browser, history.page) for _ in range(7)]
            print(f"open: {median(times):.2f} s ({min(times):.2f} to {max(times):.2f})", flush=True)
        if arguments.asv:
            asv_project(Path(folder, "asv"), long_history(**shape))
            print(f"asv publish: {timed(arguments.asv, 'publish', '--no-pull', cwd=Path(folder, 'asv'))}")
