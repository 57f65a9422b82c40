"""Runs NumPy formulas on symbolic tensors, and so records them as ONNX nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

OPSET = 17

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.rint: "Round",
    np.maximum: "Max",
    np.minimum: "Min",
    np.tanh: "Tanh",
    np.exp: "Exp",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.invert: "Not",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
}


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxGraph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, inputs: Sequence[Any], example: Any, **attributes: Any) -> Tensor:
        """Add a node. Its inputs are tensors and constants, and `example` is like its result."""
        names = [each.name if isinstance(each, Tensor) else self._constant(each) for each in inputs]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Tensor(self, name, example)

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


class Tensor(NDArrayOperatorsMixin):
    """A batch of any size. NumPy works out each result's type and shape, from an `example` batch of one."""

    def __init__(self, graph: OnnxGraph, name: str, example: NDArray[Any]) -> None:
        self.graph, self.name, self.example = graph, name, np.zeros_like(example)
        self.shape, self.dtype = example.shape, example.dtype

    def astype(self, dtype: Any) -> Tensor:
        if self.dtype == dtype:
            return self
        return self.graph.node("Cast", [self], self.example.astype(dtype), to=element_type(dtype))

    def reshape(self, *shape: int) -> Tensor:
        """`shape` is that of one element of the batch."""
        return self.graph.node(
            "Reshape", [self, np.array([0, *shape], np.int64)], self.example.reshape(1, *shape)
        )

    def __getitem__(self, index: tuple[Any, slice | NDArray[np.int_]]) -> Tensor:
        """Only along the last axis."""
        places = np.arange(self.shape[-1], dtype=np.int64)[index[1]]
        return self.graph.node("Gather", [self, places], self.example[..., places], axis=-1)

    def all(self, axis: int, keepdims: bool = False) -> Tensor:
        return ~(~self).any(axis, keepdims)

    def any(self, axis: int, keepdims: bool = False) -> Tensor:
        flags = self.astype(np.int32)
        example = flags.example.max(axis, keepdims=True) if keepdims else flags.example.max(axis)
        return self.graph.node("ReduceMax", [flags], example, axes=[axis], keepdims=int(keepdims)).astype(
            bool
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        if ufunc is np.expm1:
            return np.exp(inputs[0]) - 1
        if ufunc is np.not_equal:
            return ~np.equal(*inputs)
        with np.errstate(all="ignore"):
            result = ufunc(*_examples(inputs))
        dtype = np.result_type(*_examples(inputs)) if result.dtype == bool else result.dtype
        return self.graph.node(_OPERATORS[ufunc], _cast(inputs, dtype), result)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Tensor:
        if function is np.concatenate:
            result = function(_examples(arguments[0]), **options)
            parts = _cast([each for each in arguments[0] if each.shape[-1]], result.dtype)
            return self.graph.node("Concat", parts, result, axis=options["axis"])
        result = function(*_examples(arguments), **options)
        if function is np.where:
            return self.graph.node("Where", [arguments[0], *_cast(arguments[1:], result.dtype)], result)
        if function is np.take_along_axis:
            return self.graph.node("GatherElements", arguments, result, axis=-1)
        if function is np.argmax:
            scores = arguments[0] if self.dtype.kind == "f" else self.astype(float)
            return self.graph.node("ArgMax", [scores], result, axis=options["axis"], keepdims=1)
        raise NotImplementedError(f"numpy.{function.__name__} has no ONNX form here.")


def take(table: NDArray[Any], places: Tensor) -> Tensor:
    """`np.take`, which NumPy does not hand over to the type of its indices."""
    return places.graph.node("Gather", [table, places], table[places.example])


def _examples(values: Sequence[Any]) -> list[Any]:
    return [each.example if isinstance(each, Tensor) else each for each in values]


def _cast(values: Sequence[Any], dtype: Any) -> list[Any]:
    return [each.astype(dtype) if isinstance(each, Tensor) else np.asarray(each, dtype) for each in values]
