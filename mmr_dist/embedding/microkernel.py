"""The register tile of the integer matrix product, written in LLVM IR because Numba has no vector types.

A 16-bit multiply-add (`pmaddwd`, or `vpdpwssd` with VNNI) computes twice as many products per instruction as a float32
FMA. Unlike the 8-bit instruction of AVX2 it cannot saturate, so every CPU computes the same integer sums.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE_ROWS = 6  # 12 accumulators, 2 weight vectors, 1 broadcast and 1 product fill the 16 registers of AVX2
TILE_COLUMNS = 32
UNROLL_PAIRS = 4  # pairs of input channels per loop iteration

_INT16, _INT32, _INT64, _FLOAT32 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
# (CPU feature, int32 lanes per register, LLVM intrinsic), widest first.
_X86_INSTRUCTIONS = (
    ("+avx512bw", 16, "llvm.x86.avx512.pmaddw.d.512"),
    ("+avx2", 8, "llvm.x86.avx2.pmadd.wd"),
)
_PORTABLE_LANE_COUNT = 4
# By lanes: the CPU feature and the assembly of VNNI's fused multiply-add, which LLVM would split again on Intel CPUs.
_FUSED_INSTRUCTIONS = {16: ("+avx512vnni", "vpdpwssd $2, $1, $0"), 8: ("+avxvnni", "{vex} vpdpwssd $2, $1, $0")}


class _TileEmitter:
    """Emits vector instructions for the CPU whose LLVM feature list is `cpu_features`."""

    def __init__(self, builder: ir.IRBuilder, cpu_features: list[str]) -> None:
        self.builder = builder
        self.instruction: str | None
        self.lane_count, self.instruction = next(
            ((lane_count, name) for feature, lane_count, name in _X86_INSTRUCTIONS if feature in cpu_features),
            (_PORTABLE_LANE_COUNT, None),
        )
        feature, assembly = _FUSED_INSTRUCTIONS.get(self.lane_count, (None, None))
        self.fused_assembly = assembly if feature in cpu_features else None
        self.pair_type = ir.VectorType(_INT16, 2 * self.lane_count)
        self.sum_type = ir.VectorType(_INT32, self.lane_count)
        self.float_type = ir.VectorType(_FLOAT32, self.lane_count)

    def offset_pointer(self, pointer: ir.Value, element_count: ir.Value | int) -> ir.Value:
        return self.builder.gep(pointer, [_INT64(element_count) if isinstance(element_count, int) else element_count])

    def load_value(self, pointer: ir.Value, offset: int, value_type: ir.Type) -> ir.Value:
        address = self.builder.bitcast(self.offset_pointer(pointer, offset), value_type.as_pointer())
        return self.builder.load(address, align=2)

    def broadcast_scalar(self, scalar: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lane_count), ir.Undefined)
        vector = self.builder.insert_element(empty, scalar, _INT32(0))
        return self.builder.shuffle_vector(vector, empty, ir.Constant(self.sum_type, None))

    def multiply_pairs(self, first: ir.Value, second: ir.Value) -> ir.Value:
        """Lane i of the result is `first[2i] * second[2i] + first[2i + 1] * second[2i + 1]`, as int32."""
        builder = self.builder
        if self.instruction:
            signature = ir.FunctionType(self.sum_type, [self.pair_type, self.pair_type])
            function = cgutils.get_or_insert_function(builder.module, signature, self.instruction)
            return builder.call(function, [first, second])
        wide_type = ir.VectorType(_INT32, 2 * self.lane_count)
        products = builder.mul(builder.sext(first, wide_type), builder.sext(second, wide_type))
        masks = [ir.Constant(self.sum_type, list(range(start, 2 * self.lane_count, 2))) for start in (0, 1)]
        return builder.add(*(builder.shuffle_vector(products, products, mask) for mask in masks))

    def accumulate_pairs(self, sums: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
        """Return `sums + multiply_pairs(first, second)`."""
        builder = self.builder
        if self.fused_assembly:
            binding.initialize_native_asmparser()  # Numba does not, and LLVM aborts without it
            signature = ir.FunctionType(self.sum_type, [self.pair_type, self.pair_type, self.sum_type])
            return builder.asm(signature, self.fused_assembly, "=x,x,x,0", [first, second, sums], side_effect=True)
        sums = builder.add(sums, self.multiply_pairs(first, second))
        if not self.instruction:
            return sums
        # Without this empty assembly statement, LLVM reassociates the unrolled sums and spills the accumulators.
        return builder.asm(ir.FunctionType(sums.type, [sums.type]), "", "=x,0", [sums], side_effect=True)

    def sum_products(self, inputs: ir.Value, weights: ir.Value, pair_count: ir.Value) -> list[list[ir.Value]]:
        """Emit the loop over input channels. Returns TILE_ROWS x 2 vectors of int32 sums."""
        builder = self.builder
        zero = ir.Constant(self.sum_type, None)
        sums = [[cgutils.alloca_once(builder, self.sum_type) for _ in range(2)] for _ in range(TILE_ROWS)]
        for row_sums in sums:
            for accumulator in row_sums:
                builder.store(zero, accumulator)
        with cgutils.for_range_slice(builder, _INT64(0), pair_count, _INT64(UNROLL_PAIRS)) as (first_pair, _):
            step_weights = self.offset_pointer(weights, builder.mul(first_pair, _INT64(2 * TILE_COLUMNS)))
            step_inputs = self.offset_pointer(inputs, builder.mul(first_pair, _INT64(2 * TILE_ROWS)))
            for pair in range(UNROLL_PAIRS):
                vectors = [
                    self.load_value(step_weights, 2 * (pair * TILE_COLUMNS + index * self.lane_count), self.pair_type)
                    for index in range(2)
                ]
                for row, row_sums in enumerate(sums):
                    input_pair = self.load_value(step_inputs, 2 * (pair * TILE_ROWS + row), _INT32)
                    repeated = builder.bitcast(self.broadcast_scalar(input_pair), self.pair_type)
                    for vector, accumulator in zip(vectors, row_sums, strict=True):
                        builder.store(self.accumulate_pairs(builder.load(accumulator), repeated, vector), accumulator)
        return [[builder.load(accumulator) for accumulator in row_sums] for row_sums in sums]

    def add_scaled_sums(self, output: ir.Value, offset: int, sums: ir.Value, scales: ir.Value) -> None:
        builder = self.builder
        address = builder.bitcast(self.offset_pointer(output, offset), self.float_type.as_pointer())
        products = builder.fmul(builder.sitofp(sums, self.float_type), scales)
        builder.store(builder.fadd(builder.load(address, align=4), products), address, align=4)


@intrinsic
def accumulate_tile(
    typing_context: Any, inputs: Any, input_scales: Any, weights: Any, weight_scales: Any, output: Any, stride: Any
) -> Any:
    """Add the scaled product of `inputs` and `weights` to a TILE_ROWS x TILE_COLUMNS tile of `output`.

    All arrays are contiguous. `inputs` is int16 (pairs, TILE_ROWS, 2), `weights` is int16 (pairs, TILE_COLUMNS, 2), and
    the pair count is a multiple of UNROLL_PAIRS. The scales are float32, one per row and one per column. `output` is a
    flat float32 array that starts at the tile's first element, with `stride` elements between rows.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        emitter = _TileEmitter(builder, context.codegen().magic_tuple()[2].split(","))
        arrays = [
            context.make_array(array_type)(context, builder, argument)
            for array_type, argument in zip(signature.args[:5], arguments, strict=False)
        ]
        input_data, row_scales, weight_data, column_scales, output_data = (array.data for array in arrays)
        pair_count = builder.extract_value(arrays[0].shape, 0)
        for first_column in range(0, TILE_COLUMNS, 2 * emitter.lane_count):
            sums = emitter.sum_products(input_data, emitter.offset_pointer(weight_data, 2 * first_column), pair_count)
            for row, row_sums in enumerate(sums):
                row_scale = emitter.broadcast_scalar(emitter.load_value(row_scales, row, _FLOAT32))
                output_row = emitter.offset_pointer(output_data, builder.mul(arguments[5], _INT64(row)))
                for index, vector in enumerate(row_sums):
                    column = first_column + index * emitter.lane_count
                    scales = builder.fmul(row_scale, emitter.load_value(column_scales, column, emitter.float_type))
                    emitter.add_scaled_sums(output_row, column, vector, scales)
        return context.get_dummy_value()

    return types.void(inputs, input_scales, weights, weight_scales, output, types.int64), generate_code
