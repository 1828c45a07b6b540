"""`track` over 30 nights: with a slowdown, a creep, a broken commit and a slower machine; and quiet ones under load."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import workload

NIGHTS = 30
BENCHMARKS = ["integer_chain", "sorting", "allocation"]
SLOWDOWN, BROKEN, SLOWER_MACHINE = 9, 21, 15
CREEP = range(5, 15)  # each of these nights adds 0.3%, and the slowdown moves the reference in the middle of them
# A machine at half the speed is played by making each call twice, on both sides. A file outside the project says when.
SLOWED_CALL = """calls = [getattr(library, name)] * (2 if os.path.exists("SLOW_MACHINE") else 1)
    benchmark(lambda: [call() for call in calls])"""


def write_eventful_night(project, number):
    comment = f"{number}\n#error broken" if number == BROKEN else number
    workload.write_source(project, comment, {"sorting": 13} if number >= SLOWDOWN else None)
    padding = 2_000_000 + 6_000 * sum(night <= number for night in CREEP)
    with (project / "work.cpp").open("a") as source:
        source.write(f"char table[{padding}] = {{1}};\n")
    if number > SLOWER_MACHINE:
        project.with_name("slow-machine").touch()


def write_quiet_night(project, number):
    workload.write_source(project, number)


def run_nights(write_night, keep):
    with tempfile.TemporaryDirectory() as folder:
        project, history = Path(folder, "project"), Path(folder, "history")
        call = SLOWED_CALL.replace("SLOW_MACHINE", str(project.with_name("slow-machine")))
        suite = workload.SUITE.replace("assert benchmark(getattr(library, name)) == 1", call)
        workload.new_project(project, BENCHMARKS, suite, workload.recipe(time_budget=120))
        commits, signals, undecided, started = {}, 0, 0, time.monotonic()
        for number in range(1, NIGHTS + 1):
            write_night(project, number)
            commits[workload.commit(project, f"Night {number}")] = number
            result = workload.buildmatrix(project, "track", "--history", history, codes=(0, 1, 3))
            (night,) = result["nights"]
            signals += len(result["signals"])
            undecided += bool(night["unchecked"]) and not night["failed"]
            for signal in result["signals"]:
                where = f"{signal['cause']}, nights {commits[signal['good']]} to {commits[signal['bad']]}"
                print(f"night {number}: {signal['metric']} of {signal['name']}, {signal['ratio']:.3f}x: {where}")
            if night["failed"] or night["unchecked"]:
                print(f"night {number}: broken {night['failed']}, {night['unchecked']} not checked", flush=True)
        seconds = time.monotonic() - started
        print(f"{signals} signals; {undecided} working nights left something undecided; {seconds:.0f} s")
        if keep:
            shutil.copytree(history, keep)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nights", choices=["eventful", "quiet"])
    parser.add_argument("--keep", type=Path, help="a folder to copy the history to")
    arguments = parser.parse_args()
    if arguments.nights == "eventful":
        run_nights(write_eventful_night, arguments.keep)
    else:
        with workload.competing_load():
            run_nights(write_quiet_night, arguments.keep)
