"""An encoder's matrix products. On the CPU they are in 8-bit integers, which takes about half the time."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.pretrained.quantising import quantise, restore

Linear = Callable[[Tensor], Tensor]

_MOST_WEIGHT, _LEAST_SCALE = 127, 1e-20
_OPSET, _IR_VERSION = 17, 8


def linear(weight: Tensor, bias: Tensor) -> Linear:
    return (
        partial(torch.nn.functional.linear, weight=weight, bias=bias) if weight.is_cuda else _InIntegers(weight, bias)
    )


class _InIntegers:
    """Each token has a scale of its own, and integer sums are exact. So no row's answer depends on its batch."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        if bias.shape != weight.shape[:1]:  # The compiled code trusts these sizes.
            raise ValueError("a bias does not match its matrix")
        # Without VNNI, a processor adds the products of two neighbours in 16 bits. So their sum must fit a byte too.
        reach = torch.maximum(weight.abs().amax(1), weight.unflatten(1, (-1, 2)).sum(2).abs().amax(1))
        scales = reach.clamp_(min=_LEAST_SCALE) / _MOST_WEIGHT
        integers = (weight / scales[:, None]).round_().to(torch.int8)
        self._product = _integer_product(integers.T.contiguous().numpy())
        self._outputs = torch.stack([scales, integers.sum(1) * scales, bias]).numpy()

    def __call__(self, tokens: Tensor) -> Tensor:
        integers, grids = np.empty(tokens.shape, np.uint8), np.empty((len(tokens), 2), np.float32)
        quantise(tokens.contiguous().numpy(), integers, grids)
        (sums,) = self._product.run(["sums"], {"tokens": integers})
        restore(sums, floats := sums.view(np.float32), grids, self._outputs)
        return torch.from_numpy(floats)


def _integer_product(weights: Array) -> Any:
    """onnxruntime has such a kernel for every usual processor, and its calls cost far less than torch's."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["tokens", "weights"], ["sums"])],
        "product",
        [helper.make_tensor_value_info("tokens", TensorProto.UINT8, [None, len(weights)])],
        [helper.make_tensor_value_info("sums", TensorProto.INT32, [None, weights.shape[1]])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern = 1, False, False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
