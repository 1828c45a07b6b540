"""Tries each variant's build with compilers that record and return at once, and then collects its suite."""

import os
import re
import time
from contextlib import closing
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path

from buildmatrix.atomic import write_atomically
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.building.advice import Adviser
from buildmatrix.execute.building.interpretation import interpret, read_log, read_result
from buildmatrix.execute.building.target_checks import DeviceCode
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.experiments.workspace import backend_name_for, choose_backend
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job, make_job, snapshot_of
from buildmatrix.execute.own_settings.dry_runs import ALL_COMPILERS
from buildmatrix.execute.progress import step
from buildmatrix.execute.removal import remove_tree
from buildmatrix.execute.scratch import scratch_folder
from buildmatrix.execute.timing.collecting import Collection, collect
from buildmatrix.execute.timing.suites.suite import Suite, suite_of
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.matrix.archs import in_order
from buildmatrix.matrix.plan import Plan
from buildmatrix.results.probes import ProbedVariant
from buildmatrix.results.records import Build
from buildmatrix.worker.build_result import Attempt, CompilerCall
from buildmatrix.worker.spec import Home

_SECONDS = 40  # for copying the source and checking its syntax together, which keeps a probe under a minute
_COPIES = 4  # the snapshot, a home and their removal take about this many times as long as the snapshot alone


def probe(plan: Plan, backend_name: str) -> list[ProbedVariant]:
    """Return what each variant of a plan would come to, in the plan's order."""
    plan.require_buildable()
    cache = Cache()
    suite = suite_of(plan.file)
    with scratch_folder(cache) as scratch:
        backend = choose_backend(backend_name_for(plan.file, backend_name), cache, scratch)
        started = time.monotonic()
        source = snapshot_of(plan.file, scratch / "source")
        prober = _Prober(cache, backend, scratch, suite, _SECONDS - _COPIES * (time.monotonic() - started))
        with cache.locks.building():
            jobs = [make_job(plan.file, variant, source) for variant in plan.buildable]
            prober.install_tools(jobs)
            # Its threads are daemons, so Ctrl-C does not wait for the workers, which end with this process.
            with step("Probing"), ThreadPool(len(os.sched_getaffinity(0))) as pool:
                probed = {variant.id: variant for variant in pool.map(prober.probe, jobs, chunksize=1)}
    return [
        probed.get(v.id) or ProbedVariant(v.id, Build(variant=v.id, status="unsupported", reason=v.unsupported))
        for v in plan.variants
    ]


class _Prober:
    def __init__(self, cache: Cache, backend: Backend, scratch: Path, suite: Suite | None, seconds: float) -> None:
        self._syntax_seconds = seconds
        self._cache = cache
        self._backend = backend
        self._scratch = scratch
        self._suite = suite
        self._unavailable: dict[str, str] = {}

    def install_tools(self, jobs: list[Job]) -> None:
        """Install each set of tools once, and note those that cannot be had."""
        for key, job in {job.tools_key: job for job in jobs}.items():
            try:
                self._backend.prepare(job)
            except ToolchainError as error:
                self._unavailable[key] = str(error)

    def probe(self, job: Job) -> ProbedVariant:
        """Probe one variant. If its build fails after running a program of its own, only nvcc is stood in for."""
        if reason := self._unavailable.get(job.tools_key):
            return ProbedVariant(job.variant.id, Build(variant="", status="failed", reason=reason, tool_missing=True))
        spec = replace(job.spec, syntax_seconds=self._syntax_seconds, writes_metadata=self._suite is not None)
        probed = self._attempt(replace(job, spec=replace(spec, stubbed=ALL_COMPILERS)))
        if probed.build.ran_a_stub and probed.build.status != "ok":
            probed = self._attempt(replace(job, spec=replace(spec, stubbed=["nvcc"])))
            probed.build.notes.append("The build runs a program of its own, so its host code was really compiled.")
        return probed

    def _attempt(self, job: Job) -> ProbedVariant:
        home = self._scratch / key_of(job.variant.id, job.spec.stubbed)
        try:
            self._backend.build(job, home)
            log, result = read_log(home), read_result(Home(home).result)
            probed = ProbedVariant(job.variant.id, interpret(job, result, log, home / "out/artifacts"))
            attempt = result.outcome
            if isinstance(attempt, Attempt) and attempt.products:
                code = DeviceCode(home, attempt.products.stubbed_targets)
                probed.targets = in_order(code.targets_in(probed.build.artifacts))
                probed.checks = _checks(attempt.commands)
                probed.unchecked = _unchecked(attempt.commands)
            if self._suite and probed.build.status == "ok":
                log += self._try_suite(job, home, self._suite, probed)
        finally:
            self._backend.discard(home)
            remove_tree(home)
        if probed.build.status != "ok":
            probed.log = self._cache.folder("builds/probed") / f"{key_of(job.source.digest, job.variant.id)}.log"
            write_atomically(probed.log, log)
        return probed

    def _try_suite(self, job: Job, home: Path, suite: Suite, probed: ProbedVariant) -> str:
        """Note what comes of collecting the suite, and return that process's log."""
        if suite.settings.command:
            probed.suite = "not tried: bench.command needs a real build"
            probed.unchecked.append("bench.command")
            return ""
        with closing(self._backend.connect(job, home)) as channel:
            collection = collect(channel, suite)
        probed.suite = _in_words(collection)
        probed.unchecked += ["part of the suite"] if collection.doubts else []
        if collection.faults:
            name, fault = next(iter(collection.faults.items()))
            missing = re.search(r"No module named '([\w.]+)'", fault)
            advice = f"; {Adviser(job, probed.build).to_get_module(missing[1])}" if missing else ""
            probed.build.status = "failed"
            probed.build.reason = f"The suite cannot run ({name}): {fault.rstrip('.')}{advice}."
        return collection.log


def _in_words(collection: Collection) -> str:
    if collection.faults:
        return "does not collect"
    counted = f"collects {collection.tests:,} test{'' if collection.tests == 1 else 's'}"
    if not collection.doubts:
        return counted
    name, doubt = next(iter(collection.doubts.items()))
    return f"{counted}; not checked, since it may need a real build or a GPU: {name} ({doubt})"


def _unchecked(calls: list[CompilerCall]) -> list[str]:
    """Return the files that no compiler has read to their end, in words."""
    files = {source for call in calls if not call.seconds for source in call.sources}
    checked = sum(call.checked == "syntax" for call in calls)
    if len(files) <= checked:
        return []
    if checked:
        return [f"whether {len(files) - checked:,} of its {len(files):,} source files compile"]
    ran_out = any(call.checked == "unfinished" for call in calls)
    return ["whether any source file compiles" + (", since the syntax check ran out of time" if ran_out else "")]


def _checks(calls: list[CompilerCall]) -> str | None:
    """Return what was really checked of the sources, in words."""
    compiles = [call for call in calls if call.sources]
    if not compiles:
        return None
    syntax = "No file's syntax was checked"
    for call in compiles:
        source = next((name for name in call.sources if name.endswith(".cu")), call.sources[0])
        if call.checked == "syntax":
            syntax = f"The syntax of {source} was checked"
        elif call.checked == "unfinished":
            syntax = f"The syntax check of {source} ran out of time, with no error so far"
    searched = len([call for call in compiles if call.checked])
    return f"{syntax}. Headers were looked for in {searched:,} of {len(compiles):,} compiles."
