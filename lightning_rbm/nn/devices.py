"""Where devices differ: Apple's MPS has no float64, and must wait for a copy."""

from functools import cache

import torch
from torch import Tensor


@cache
def float64_device(device: torch.device) -> torch.device:
    """Return the `device` if it has float64, and otherwise the CPU."""
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return torch.device("cpu")
    return device


def as_float64(tensor: Tensor) -> Tensor:
    """Return a `tensor` in float64, on the CPU if its own device cannot hold that."""
    return (tensor if tensor.is_cpu else tensor.to(float64_device(tensor.device))).double()


def copied_to(tensor: Tensor, like: Tensor) -> Tensor:
    """Return a `tensor` with the device and dtype of `like`, without making a CUDA device wait.

    On MPS, a copy that nobody waits for may read a temporary tensor after it has been freed.
    """
    return tensor.to(like, non_blocking=like.device.type != "mps")
