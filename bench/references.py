"""Each operation of the example in plain PyTorch."""

import torch


def rms_norm(x, weight, eps):
    return x * torch.rsqrt(x.square().mean(dim=1, keepdim=True) + eps) * weight


def cross_entropy(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")


def batched_qr(matrices):
    r = torch.linalg.qr(matrices, mode="r").R
    return r * r.diagonal(dim1=1, dim2=2).sign().unsqueeze(2)


def read_back(values):
    return values.cpu()


def line_lengths(text):
    ends = (text == ord("\n")).nonzero().flatten()
    return ends.diff(prepend=torch.tensor([-1])) - 1


def count_distinct(ids):
    return ids.unique().numel()


def sorted_copy(ids):
    return ids.sort().values
