"""A second device with no GPU. Its tensors lie in ordinary memory, but say they are on cuda and refuse what CUDA does.

It shows code that mixes devices or reads a device's memory from the host. It shows nothing of cuDNN, autocast or speed.
"""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda", 0)
_MOVES = {"to", "cpu", "cuda"}
_TO_HOST = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__"}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_foreach_copy_", "expand_as", "view_as"}
_INDEXING = {"__getitem__", "__setitem__"}


def _holder(tensor):
    """Views share a storage, and so a device."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _on_gpu(tensor):
    return getattr(_holder(tensor), "on_gpu", False)


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.uploads = self.syncs = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        tensors = _tensors((arguments, options))
        on_gpu = any(map(_on_gpu, tensors))
        if name in _MOVES:
            return self._moved(name, *arguments, **options)
        if on_gpu and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if options.get("device") is not None:
            if on_gpu := _is_cuda(options["device"]):
                options["device"] = "cpu"
        elif on_gpu:
            self._require_one_device(name, arguments, tensors)
        if on_gpu and (name in ("numpy", "__array__") or options.get("generator") is not None):
            raise TypeError(f"{name} cannot take a CUDA tensor, or a CPU generator beside one")
        self.syncs += on_gpu and name in _TO_HOST
        result, given = function(*arguments, **options), {id(_holder(each)) for each in tensors}
        for tensor in _tensors(result) if on_gpu else ():
            if id(_holder(tensor)) not in given:
                _holder(tensor).on_gpu = True
        return result

    def _require_one_device(self, name, arguments, tensors):
        if name in _INDEXING:  # An index, or a value to set, may come from the host.
            tensors = [arguments[0]]
        if name not in _MAY_MIX and any(each.dim() and not _on_gpu(each) for each in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def _moved(self, name, tensor, *arguments, **options):
        places = [*arguments, *options.values(), *([] if name == "to" else [name])]
        to_gpu, dtype = _on_gpu(tensor), tensor.dtype
        for place in places:
            if isinstance(place, Tensor):
                to_gpu, dtype = _on_gpu(place), place.dtype
            elif isinstance(place, torch.dtype):
                dtype = place
            elif isinstance(place, str | torch.device):
                to_gpu = _is_cuda(place)
        self.uploads += to_gpu and not _on_gpu(tensor)
        self.syncs += _on_gpu(tensor) and not to_gpu
        moved = tensor.to(dtype, copy=to_gpu != _on_gpu(tensor) or options.get("copy", False))
        _holder(moved).on_gpu = to_gpu
        return moved


@contextmanager
def simulated_gpu():
    with patch("torch.cuda.is_bf16_supported", lambda **_: False), SimulatedGpu() as gpu:
        yield gpu
