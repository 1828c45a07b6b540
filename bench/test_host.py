"""Host operations, and the kernels' arithmetic on the CPU."""

import fusedops
import pytest
import references
import torch


def test_line_lengths(measure):
    ends = torch.randint(200, 600, (250,)).cumsum(0)
    text = torch.full((int(ends[-1]) + 1,), ord("x"), dtype=torch.uint8)
    text[ends] = ord("\n")
    measure(fusedops.line_lengths, references.line_lengths, text)


def test_count_distinct(measure):
    measure(fusedops.count_distinct, references.count_distinct, torch.randint(5000, (20000,)))


def test_sorted_copy(measure):
    measure(fusedops.sorted_copy, references.sorted_copy, torch.randint(1 << 40, (20000,)))


def test_batched_qr_on_cpu(measure):
    matrices = torch.randn(1024, 8, 8) + 8 * torch.eye(8)
    measure(fusedops.batched_qr, references.batched_qr, matrices, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("columns", [1, 1001])
def test_row_arithmetic(columns):
    x, weight, labels = 30 * torch.randn(7, columns), torch.rand(columns), torch.randint(columns, (7,))
    torch.testing.assert_close(fusedops.rms_norm(x, weight, 1e-6), references.rms_norm(x, weight, 1e-6))
    torch.testing.assert_close(fusedops.cross_entropy(x, labels), references.cross_entropy(x, labels))


def test_a_nan_reaches_the_loss():
    logits = torch.randn(8, 8).masked_fill(torch.eye(8, dtype=torch.bool), torch.nan)
    assert fusedops.cross_entropy(logits, torch.zeros(8, dtype=torch.long)).isnan().all()


def test_errors_reach_python():
    with pytest.raises(RuntimeError, match="wrong dtype"):
        fusedops.sorted_copy(torch.zeros(3))
