"""Symbolic arrays that trace their operations into an ONNX graph with static shapes.

Code that is written over `Ops` runs on these as it does on arrays, so no graph is written by
hand, and none needs torch. Operators are those of opset 19, all of which WebGPU implements.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from zoomsr.imaging.arrays import NDArray

OPSET, IR_VERSION = 19, 10

type Shape = tuple[int, ...]
type Operand = Value | NDArray | float


class Graph:
    def __init__(self) -> None:
        self._inputs: list[Value] = []
        self._nodes: dict[object, onnx.NodeProto] = {}
        self._constants: dict[object, onnx.TensorProto] = {}

    def add_input(self, shape: Shape, dtype: Any = np.float32) -> Value:
        self._inputs.append(Value(self, f"input{len(self._inputs)}", shape, dtype))
        return self._inputs[-1]

    def add_constant(self, values: NDArray) -> Value:
        key = values.dtype, values.shape, values.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(
                values, f"constant{len(self._constants)}"
            )
        return Value(self, self._constants[key].name, values.shape, values.dtype)

    def add_node(
        self,
        op_type: str,
        shape: Shape,
        *inputs: Operand,
        dtype: Any = np.float32,
        **attributes: Any,
    ) -> Value:
        """Return an operator's output. An identical node is reused, not added again."""
        names = tuple(self.to_value(operand).name for operand in inputs)
        key = op_type, names, str(attributes)
        if key not in self._nodes:
            name = f"{op_type}{len(self._nodes)}"
            self._nodes[key] = helper.make_node(op_type, names, [name], name, **attributes)
        return Value(self, self._nodes[key].name, shape, dtype)

    def to_value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray):
            return self.add_constant(operand)
        return self.add_constant(np.array(operand, np.float32))

    def build_model(self, outputs: Sequence[Value]) -> onnx.ModelProto:
        """Return a model of the nodes that `outputs` need, with inputs in order of creation."""
        required_names, nodes = {value.name for value in outputs}, []
        for node in reversed(self._nodes.values()):
            if node.name in required_names:
                required_names.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "zoomsr",
            [value.make_value_info() for value in self._inputs],
            [value.make_value_info() for value in outputs],
            [
                initializer
                for initializer in self._constants.values()
                if initializer.name in required_names
            ],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    # The functions of `Ops.xp`.

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        if len(values) == 1:
            return values[0]
        shape = _replace_axis(values[0].shape, axis, sum(value.shape[axis] for value in values))
        result = self.add_node("Concat", shape, *values, axis=axis)
        if axis == 1:
            result.parts = tuple(part for value in values for part in value.parts)
        return result

    def floor(self, value: Value) -> Value:
        return value.apply_elementwise("Floor")

    def log(self, value: Value) -> Value:
        return value.apply_elementwise("Log")

    def sin(self, value: Value) -> Value:
        return value.apply_elementwise("Sin")

    def cos(self, value: Value) -> Value:
        return value.apply_elementwise("Cos")

    def tanh(self, value: Value) -> Value:
        return value.apply_elementwise("Tanh")


class Value:
    """The subset of numpy's array interface that zoomsr's algorithms use."""

    __array_ufunc__ = None  # so that numpy leaves `scalar * value` to `__rmul__`

    def __init__(self, graph: Graph, name: str, shape: Shape, dtype: Any) -> None:
        self.graph, self.name, self.shape, self.dtype = graph, name, tuple(shape), np.dtype(dtype)
        self.parts: tuple[Value, ...] = (self,)  # whose planes it concatenates
        self._slice_origin: tuple[Value, Shape] | None = (
            None  # so that a slice of a slice is one node
        )

    def make_value_info(self) -> onnx.ValueInfoProto:
        element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, element_type, self.shape)

    def apply_elementwise(self, op_type: str, *others: Operand) -> Value:
        return self.graph.add_node(op_type, self.shape, self, *others)

    def astype(self, dtype: Any) -> Value:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add_node("Cast", self.shape, self, dtype=dtype, to=to)

    def clip(self, minimum: float, maximum: float) -> Value:
        return self.apply_elementwise("Clip", minimum, maximum)

    def sum(self, axis: int, keepdims: bool) -> Value:
        assert keepdims
        return self.graph.add_node(
            "ReduceSum", _replace_axis(self.shape, axis, 1), self, np.array([axis])
        )

    def reshape(self, *shape: int) -> Value:
        inferred_length = math.prod(self.shape) // -math.prod(shape)
        shape = tuple(inferred_length if length == -1 else length for length in shape)
        return self.graph.add_node("Reshape", shape, self, np.array(shape))

    def transpose(self, *order: int) -> Value:
        return self.graph.add_node(
            "Transpose", tuple(self.shape[n] for n in order), self, perm=order
        )

    def swapaxes(self, first: int, second: int) -> Value:
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Value:
        """Index by slices with no step, or by an array of indices on one axis."""
        items = list(index) if isinstance(index, tuple) else [index]
        if items[0] is ...:
            items[:1] = [slice(None)] * (len(self.shape) - len(items) + 1)
        items += [slice(None)] * (len(self.shape) - len(items))
        for axis, item in enumerate(items):
            if isinstance(item, Value):
                shape = *self.shape[:axis], *item.shape, *self.shape[axis + 1 :]
                return self.graph.add_node("Gather", shape, self, item, axis=axis)
        spans = [range(length)[item] for length, item in zip(self.shape, items, strict=True)]
        shape = tuple(map(len, spans))
        if shape == self.shape:
            return self
        base, offsets = self._slice_origin or (self, (0,) * len(shape))
        starts = np.add(offsets, [span.start for span in spans])
        # Only the sliced axes are listed, so that the others can have a dynamic length.
        axes = np.flatnonzero(np.not_equal(shape, base.shape))
        result = self.graph.add_node(
            "Slice", shape, base, starts[axes], (starts + shape)[axes], axes
        )
        result._slice_origin = base, tuple(starts)
        return result

    def __matmul__(self, other: Value) -> Value:
        batch = np.broadcast_shapes(self.shape[:-2], other.shape[:-2])
        return self.graph.add_node("MatMul", (*batch, self.shape[-2], other.shape[-1]), self, other)

    def __add__(self, other: Operand) -> Value:
        return self._apply_binary("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply_binary("Sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply_binary("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply_binary("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._apply_binary("Div", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def _apply_binary(self, op_type: str, *operands: Operand) -> Value:
        values = [self.graph.to_value(operand) for operand in operands]
        return self.graph.add_node(
            op_type, np.broadcast_shapes(*(v.shape for v in values)), *values
        )


def _replace_axis(shape: Shape, axis: int, length: int) -> Shape:
    lengths = list(shape)
    lengths[axis] = length
    return tuple(lengths)
