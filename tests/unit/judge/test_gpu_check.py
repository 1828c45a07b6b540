"""Each line of `check-gpu` can fail, and only for its own fault."""

import pytest
from runs import MACHINE, made_run, measure

from buildmatrix.judge.comparison import compare
from buildmatrix.judge.gpu_check import gpu_checks
from buildmatrix.results.records import Cell, Gpu, GpuState, Survey, SurveyedTest

KERNEL = "test_gpu.py::test_rms_norm[fusedops]"
UNTIMED = ("call_that_synchronises", "joined_without_a_fork", "never_joined")
GPU = Gpu(uuid="GPU-000000ff-0", name="Fake", capability="9.0", driver="580")


def cell(**fields):
    healthy = {"status": "ok", "runtime": 1.0, "device_time": 1.0, "gpu_memory": 1, "cpu_memory": 1, "answer": "a"}
    healthy["uses_gpu"] = True
    return Cell(**healthy | {"extra_info": {"truth": 1, "uuid_start": 255}} | fields)


def checks(instruments=None, twin=None, kernels=("rms_norm_kernel",), blocks=20, clock=10**9, span=1.0):
    names = [
        "timer",
        "device_timer",
        "device_timer_of_the_driver",
        "triton",
        "second_gpu",
        "host_call",
        "gpu_memory",
        "cpu_memory",
        "forked_and_joined",
    ]
    own = (
        dict.fromkeys(names, cell())
        | {"host_call": cell(uses_gpu=False)}
        | dict.fromkeys(UNTIMED, cell(device_time=None, no_device_time="it waits"))
    )
    cells = {f"test_instruments.py::test_{name}": each for name, each in (own | (instruments or {})).items()}
    machine = MACHINE.model_copy(update={"gpu": GPU})
    conditions = {"machine": machine, "gpu_state": GpuState(sm_clock=clock), "blocks": blocks}
    run = measure(made_run("run"), "base/v", cells | {KERNEL: twin or cell()}, **conditions)
    measure(run, "v", cells | {KERNEL: cell()}, **conditions)
    run.surveys["v"] = Survey(variant="v", tests={KERNEL: SurveyedTest(kernels=list(kernels))})
    run.surveys["v"].tests["test_instruments.py::test_device_timer"] = SurveyedTest(device_span=span)
    return gpu_checks(compare(run))


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ({}, []),
        ({"twin": cell(status="incorrect", runtime=None, device_time=None)}, [0, 4, 14]),
        ({"instruments": {"timer": cell(runtime=0.01)}}, [1]),
        ({"instruments": {"gpu_memory": cell(gpu_memory=0)}}, [2]),
        ({"instruments": {"cpu_memory": cell(cpu_memory=2)}}, [3]),
        ({"twin": cell(runtime=1.3)}, [4]),
        ({"twin": cell(device_time=0.7)}, [4]),
        ({"instruments": {"device_timer": cell(device_time=5.0)}}, [5, 18]),
        ({"instruments": {"device_timer_of_the_driver": cell(device_time=None)}}, [6]),
        ({"instruments": {"triton": cell(device_time=1.2)}}, [7]),
        ({"instruments": {"second_gpu": cell(runtime=0.01)}}, [8]),
        ({"instruments": {"call_that_synchronises": cell()}}, [9]),
        ({"instruments": {"host_call": cell(uses_gpu=True)}}, [10]),
        ({"instruments": {"host_call": cell(uses_gpu=False, extra_info={"uuid_start": 7})}}, [11]),
        ({"kernels": []}, [12]),
        ({"twin": cell(answer="b")}, [14]),
        ({"instruments": {"forked_and_joined": cell(device_time=0.2)}}, [15]),
        ({"instruments": {"joined_without_a_fork": cell()}}, [16]),
        ({"instruments": {"never_joined": cell()}}, [17]),
        ({"span": 1.5}, [18]),
        ({"span": 20.0}, [5, 18]),
    ],
)
def test_each_check_fails_for_its_fault(fault, failing):
    assert [index for index, check in enumerate(checks(**fault)) if not check.passed] == failing


def test_undecided_twins_are_no_fault():
    twins = checks(blocks=1)[4]
    assert (twins.passed, twins.found) == (True, "2 inconclusive")


def test_what_the_machine_lacks_neither_passes_nor_fails():
    found = checks({"triton": Cell("skipped", "Triton is not installed")}, clock=None)
    assert [index for index, check in enumerate(found) if check.passed is None] == [7, 13]
