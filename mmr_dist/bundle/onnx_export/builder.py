"""A builder of ONNX graphs, whose symbolic tensors support Python's operators."""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

PRODUCER_NAME = "mmr-dist"
OPSET_VERSION = 18
IR_VERSION = 8  # the oldest that has this opset, so that older runtimes load the file

type Operand = Tensor | ArrayLike
type Shape = Sequence[int | str]


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[bytes, onnx.TensorProto] = {}  # by content
        self._name_counter = itertools.count()
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape) -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, _get_element_type(dtype), shape))
        return Tensor(self, name)

    def add_output(self, name: str, tensor: Tensor, dtype: DTypeLike, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _get_element_type(dtype), shape))

    def add_constant(self, values: ArrayLike) -> Tensor:
        """Floating-point values become float32. Python integers become int64, so write 1.0 for a float operand."""
        array = np.asarray(values)
        constant = numpy_helper.from_array(array.astype(np.float32) if array.dtype.kind == "f" else array)
        constant = self._constants.setdefault(hashlib.sha256(constant.SerializeToString()).digest(), constant)
        constant.name = constant.name or self._create_tensor("constant").name
        return Tensor(self, constant.name)

    def add_node(self, operator: str, *operands: Operand | None, **attributes: Any) -> Tensor:
        """None stands for an omitted optional input."""
        return self.add_multi_output_node(operator, 1, *operands, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *operands: Operand | None, **attributes: Any
    ) -> list[Tensor]:
        names = [
            "" if operand is None else (operand if isinstance(operand, Tensor) else self.add_constant(operand)).name
            for operand in operands
        ]
        outputs = [self._create_tensor(operator) for _ in range(output_count)]
        self._nodes.append(helper.make_node(operator, names, [output.name for output in outputs], **attributes))
        return outputs

    def add_conditional(
        self, condition: Tensor, build_branch: Callable[[], Sequence[Operand]], defaults: Sequence[Operand]
    ) -> list[Tensor]:
        """Return the results of `build_branch` if `condition` holds, else `defaults`. Only that branch is run."""
        branches = {"then_branch": build_branch, "else_branch": lambda: defaults}
        subgraphs = {name: self._build_subgraph(build, []) for name, build in branches.items()}
        return self.add_multi_output_node("If", len(defaults), condition, **subgraphs)

    def add_loop(
        self,
        count: Operand,
        build_body: Callable[..., Sequence[Operand]],
        state: Sequence[Operand] = (),
        condition: Callable[..., Tensor] | None = None,
    ) -> list[Tensor]:
        """Run `build_body(index, *state)` `count` times, or until `condition(*state)` fails.

        The body returns the next state, then any further values. Return the last state, then those values stacked.
        """
        index, is_running, *variables = (self._create_tensor("variable") for _ in range(2 + len(state)))

        def build_iteration() -> list[Operand]:
            results = build_body(index, *variables)
            return [condition(*results[: len(state)]) if condition else is_running, *results]

        inputs = [
            helper.make_tensor_value_info(index.name, onnx.TensorProto.INT64, []),
            helper.make_tensor_value_info(is_running.name, onnx.TensorProto.BOOL, []),
            *(helper.make_empty_tensor_value_info(variable.name) for variable in variables),
        ]
        body, initial = self._build_subgraph(build_iteration, inputs), condition(*state) if condition else True
        return self.add_multi_output_node("Loop", len(body.output) - 1, count, initial, *state, body=body)

    def _build_subgraph(
        self, build_outputs: Callable[[], Sequence[Operand]], inputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        outer_nodes, self._nodes = self._nodes, []
        outputs = [helper.make_empty_tensor_value_info(self.add_node("Identity", x).name) for x in build_outputs()]
        nodes, self._nodes = self._nodes, outer_nodes
        return helper.make_graph(nodes, self._create_tensor("subgraph").name, inputs, outputs)

    def _create_tensor(self, prefix: str) -> Tensor:
        return Tensor(self, f"{prefix}_{next(self._name_counter)}")

    def serialize(self, name: str, producer_version: str, model_version: int, metadata: Mapping[str, str]) -> bytes:
        model = helper.make_model(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, list(self._constants.values())),
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
            ir_version=IR_VERSION,
            producer_name=PRODUCER_NAME,
            producer_version=producer_version,
            model_version=model_version,
        )
        helper.set_model_props(model, dict(metadata))
        content = model.SerializeToString()
        onnx.checker.check_model(content, full_check=True)
        return content


def _create_operator(operator: str, *, is_reflected: bool = False) -> Any:
    def apply_operator(tensor: Tensor, other: Operand) -> Tensor:
        return tensor.graph.add_node(operator, *((other, tensor) if is_reflected else (tensor, other)))

    return apply_operator


@dataclass(frozen=True, eq=False)
class Tensor:
    """The output of a node. Its methods follow NumPy's, and each adds nodes to `graph`."""

    graph: GraphBuilder
    name: str

    __array_ufunc__ = None  # makes `array * tensor` call __rmul__

    __add__ = __radd__ = _create_operator("Add")
    __mul__ = __rmul__ = _create_operator("Mul")
    __sub__, __rsub__ = _create_operator("Sub"), _create_operator("Sub", is_reflected=True)
    __truediv__, __rtruediv__ = _create_operator("Div"), _create_operator("Div", is_reflected=True)
    __matmul__, __rmatmul__ = _create_operator("MatMul"), _create_operator("MatMul", is_reflected=True)
    __gt__, __ge__ = _create_operator("Greater"), _create_operator("GreaterOrEqual")
    __lt__ = _create_operator("Less")
    __and__, __or__ = _create_operator("And"), _create_operator("Or")
    maximum, minimum, equals = _create_operator("Max"), _create_operator("Min"), _create_operator("Equal")

    def apply(self, operator: str, *operands: Operand | None, **attributes: Any) -> Tensor:
        """Apply an ONNX operator whose first input is this tensor."""
        return self.graph.add_node(operator, self, *operands, **attributes)

    def __abs__(self) -> Tensor:
        return self.apply("Abs")

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def round(self) -> Tensor:
        """Round half to even."""
        return self.apply("Round")

    def floor(self) -> Tensor:
        return self.apply("Floor")

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self.apply("Cast", to=_get_element_type(dtype))

    def reshape(self, *shape: int) -> Tensor:
        """A length of 0 keeps that axis's length."""
        return self.apply("Reshape", np.array(shape, np.int64))

    def transpose(self, *axes: int) -> Tensor:
        return self.apply("Transpose", perm=axes)

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        return self.apply("Gather", indices, axis=axis)

    def slice(self, start: int, end: int, axis: int = 0) -> Tensor:
        return self.apply("Slice", [start], [end], [axis])

    def compress(self, is_selected: Tensor) -> Tensor:
        """Filter the first axis."""
        return self.apply("Compress", is_selected, axis=0)

    def clip(self, minimum: Operand, maximum: Operand) -> Tensor:
        return self.apply("Clip", minimum, maximum)

    def reduce(self, operation: str, *axes: int, keepdims: bool = False) -> Tensor:
        """`operation` is Sum, SumSquare, L2, Prod, Mean, Max or Min. With no `axes`, it reduces all of them."""
        return self.apply(f"Reduce{operation}", *([list(axes)] if axes else []), keepdims=int(keepdims))

    def argmax(self) -> Tensor:
        """The int64 index of a vector's first maximum, as a scalar."""
        return self.apply("ArgMax", keepdims=0)

    def find_largest(self, count: int) -> list[Tensor]:
        """The `count` largest values of a vector in descending order, and their indices."""
        return self.graph.add_multi_output_node("TopK", 2, self, [count])

    def select(self, if_true: Operand, if_false: Operand) -> Tensor:
        return self.apply("Where", if_true, if_false)

    def get_length(self, axis: int) -> Tensor:
        """A float32 scalar."""
        return self.apply("Shape").take(axis).astype(np.float32)


class Classification(NamedTuple):
    scores: Tensor  # float32 (labels,): calibrated probabilities
    is_known: Tensor  # a bool scalar: the open-set decision


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def _get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
