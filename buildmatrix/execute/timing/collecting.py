"""Collects a suite beside a probe's empty libraries, and tells its own faults from what those may have caused."""

import re
from dataclasses import dataclass, field

from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.timing.processes.driver import NO_TESTS, START_SECONDS, machine_for
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.judge.variants.cells import WHOLE_SUITE
from buildmatrix.worker import protocol
from buildmatrix.worker.build_result import NO_DRIVER
from buildmatrix.worker.hooks.stand_ins import STAND_IN_USED

_WHATEVER_IS_BUILT = re.compile(r"ModuleNotFoundError|SyntaxError|IndentationError|NameError|cannot open shared object")


@dataclass
class Collection:
    """What came of importing a suite. Faults and doubts are by the name of a test or a file."""

    tests: int = 0
    faults: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  # errors that a real build may not have
    log: str = ""


def collect(channel: Channel, suite: Suite) -> Collection:
    """Import the suite in one process, and run none of it."""
    machine_for(channel, suite)
    channel.call(suite.request())
    channel.call(protocol.StartProcess(clear_l2=False))
    reply = channel.call(protocol.AwaitCollection(START_SECONDS))
    found = Collection(log=channel.call(protocol.StopProcess()).log)
    if isinstance(reply, protocol.Collected):
        found.tests = len(reply.tests)
        found.faults = {test: f"there is no fixture {name}" for test, name in reply.missing_fixtures.items()}
        errors = {name: outcome.reason or "" for name, outcome in reply.errors.items() if outcome.status != "skipped"}
        if not reply.tests and not reply.errors:
            errors[WHOLE_SUITE] = NO_TESTS
    else:
        marked = [line.removeprefix("E").strip() for line in found.log.splitlines() if line.startswith("E ")]
        errors = {WHOLE_SUITE: marked[-1] if marked else "importing it ends or stalls the process"}
    for name, error in errors.items():
        is_certain = STAND_IN_USED not in found.log or _WHATEVER_IS_BUILT.search(error)
        (found.faults if is_certain and not NO_DRIVER.search(error) else found.doubts)[name] = error
    return found
