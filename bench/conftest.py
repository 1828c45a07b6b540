import pytest
import torch


def pytest_configure():
    # The extension's CPU code is single-threaded, so its reference is too.
    torch.set_num_threads(1)
    # Its first call imports for a second. A block's processes start side by side, but run their tests one by one.
    torch.testing.assert_close(torch.zeros(1), torch.zeros(1))


@pytest.fixture(autouse=True)
def same_inputs_everywhere():
    torch.manual_seed(0)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.device("cuda")


@pytest.fixture(params=["fusedops", "torch"])
def measure(request, benchmark):
    """Time the extension or its plain PyTorch reference, and check one against the other."""

    def run(operation, reference, *inputs, **tolerances):
        is_reference = request.param == "torch"
        benchmark.group = request.node.originalname
        benchmark.extra_info["reference"] = is_reference
        result = benchmark(reference if is_reference else operation, *inputs)
        if not is_reference:
            torch.testing.assert_close(result, reference(*inputs), **tolerances)

    return run
