"""A second device for machines that have none. Importing this registers it for good.

It computes on the CPU but, like a GPU, refuses to mix its tensors with the CPU's or to hand them to
NumPy. So it finds a tensor on the wrong device, and says nothing of CUDA's kernels or graphs.
With AWAY_LACKS_FLOAT64 in the environment, it refuses float64 as Apple's MPS does.
"""

import os
import sys

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("away")
torch.away.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
AWAY = torch.device("away", 0)

aten = torch.ops.aten
COPYING = {aten.copy_, aten._to_copy, aten.to}
# Their indices may be on the CPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class AwayTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype is torch.float64 and os.environ.get("AWAY_LACKS_FLOAT64"):
            raise TypeError(
                "Cannot convert a tensor to float64, as this device doesn't support it."
            )
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=AWAY
            )
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("Copy the tensor to the CPU first.")
        return self.held.numpy(force=True)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


class AwayGenerator(torch.Generator):
    device = AWAY


class AwayAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class AwayStrategy(SingleDeviceStrategy):
    def __init__(self):
        super().__init__(AWAY, AwayAccelerator())


class Available(TorchDispatchMode):
    """Inside it, tensors and this package's generators can be made on the device."""

    def __enter__(self):
        for name, module in list(sys.modules.items()):
            if name.startswith("lightning_rbm.") and hasattr(module, "Generator"):
                module.Generator = generator_on
        return super().__enter__()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


def generator_on(device="cpu"):
    return AwayGenerator() if torch.device(device).type == AWAY.type else torch.Generator()


def run(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    away = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, AwayTensor)}
    named = [given for given in (*args, kwargs.get("device")) if isinstance(given, torch.device)]
    ends_away = named[0].type == AWAY.type if named else bool(away)
    if not (away or ends_away):
        return op(*args, **kwargs)
    if away and op.overloadpacket not in COPYING:
        operands = [args[0], *args[2:3]] if op.overloadpacket in INDEXING else tensors
        if any(operand.is_cpu and operand.ndim for operand in operands):
            raise RuntimeError(f"{op} got tensors on two devices.")

    here = tree_map_only(AwayTensor, lambda tensor: tensor.held, (args, kwargs))
    here = tree_map_only(torch.device, lambda _: torch.device("cpu"), here)
    result = op(*here[0], **here[1])
    if op.overloadpacket is aten.copy_:
        return args[0]
    if torch.Tag.inplace_view in op.tags:  # Such as squeeze_, which must reshape the wrapper too.
        return return_and_correct_aliasing(op, args, kwargs, args[0])
    if op._schema.is_mutable:
        return tree_map_only(torch.Tensor, lambda changed: away[id(changed)], result)
    return tree_map_only(torch.Tensor, AwayTensor, result) if ends_away else result


def empty_strided(size, stride, dtype=None, **_):
    return AwayTensor(torch.empty_strided(size, stride, dtype=dtype))


def copy_from(source, target, non_blocking=False):
    target.held.copy_(source)
    return target


# `torch.tensor` goes past every mode, straight to these.
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("empty_strided", empty_strided, "PrivateUse1")
kernels.impl("_copy_from", copy_from, "PrivateUse1")
