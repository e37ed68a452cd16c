import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from mmr_dist.embedding.linear import QuantizedLinear, _accumulate_product


@pytest.mark.parametrize(("row_count", "input_count", "output_count"), [(1, 8, 32), (7, 392, 64), (140, 3072, 96)])
def test_product_matches_float_reference(row_count: int, input_count: int, output_count: int) -> None:
    rng = np.random.default_rng(0)
    matrix, bias = rng.normal(size=(output_count, input_count)), rng.normal(size=output_count)
    inputs = rng.normal(size=(row_count, input_count)).astype(np.float32)
    layer = QuantizedLinear.from_matrix(matrix, bias)
    dequantized = layer.unpack_weights() * layer.scales

    assert (np.abs(dequantized - matrix.T) <= 0.501 * layer.scales).all()
    np.testing.assert_allclose(layer.apply(inputs), inputs @ dequantized + bias, atol=3e-4 * input_count**0.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_values_do_not_overflow(sign: int) -> None:
    layer = QuantizedLinear.from_matrix(np.ones((32, 3072)), np.zeros(32))
    np.testing.assert_allclose(layer.apply(np.full((2, 3072), sign * 5, np.float32)), sign * 5 * 3072, rtol=1e-5)


def test_row_result_is_independent_of_other_rows() -> None:
    rng = np.random.default_rng(0)
    layer = QuantizedLinear.from_matrix(rng.normal(size=(32, 64)), np.ones(32))
    inputs = rng.normal(size=(9, 64)).astype(np.float32) * np.geomspace(1e-6, 1e6, 9, dtype=np.float32)[:, None]
    inputs[4] = 0

    outputs = layer.apply(inputs)

    np.testing.assert_array_equal(outputs, np.concatenate([layer.apply(row[None]) for row in inputs]))
    np.testing.assert_array_equal(outputs[4], 1)


def test_mismatched_shapes_are_rejected() -> None:
    layer = QuantizedLinear.from_matrix(np.ones((32, 8)), np.zeros(32))
    with pytest.raises(ValueError, match=r"\(rows, 8\)"):
        layer.apply(np.ones((1, 16), np.float32))
    with pytest.raises(ValueError, match="Inconsistent linear layer"):
        QuantizedLinear(layer.weights, layer.scales[:16], layer.bias)
    with pytest.raises(ValueError, match="not a multiple"):
        QuantizedLinear.from_matrix(np.ones((30, 8)), np.zeros(30))


def compute_sample_product() -> np.ndarray:
    rng = np.random.default_rng(0)
    layer = QuantizedLinear.from_matrix(rng.normal(size=(64, 800)), rng.normal(size=64))
    return layer.apply(rng.normal(size=(13, 800)).astype(np.float32))


@pytest.mark.slow
def test_portable_kernel_matches_native_kernel(tmp_path: Path) -> None:
    code = "import sys, numpy, tests.embedding.test_linear as m; numpy.save(sys.argv[1], m.compute_sample_product())"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    output_path = tmp_path / "product.npy"
    subprocess.run(
        [sys.executable, "-c", code, output_path], env=environment, cwd=Path(__file__).parents[2], check=True
    )

    np.testing.assert_allclose(np.load(output_path), compute_sample_product(), atol=1e-5)


def print_kernel_assembly() -> None:
    dispatcher = numba.njit(_accumulate_product.py_func)  # uncached, as cached code cannot be inspected
    dispatcher.compile("(i2[:, :, :, ::1], f4[:, ::1], i1[:, :, :, ::1], f4[::1], f4[:, ::1])")
    print(dispatcher.inspect_asm(dispatcher.signatures[0]))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles for other x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "features", "instruction", "count"),
    [
        ("skylake-avx512", "+avx2,+avx512f,+avx512bw", r"vpmaddwd.*zmm", 48),
        ("sapphirerapids", "+avx2,+avx512f,+avx512bw,+avx512vnni", r"vpdpwssd.*zmm", 48),
        ("alderlake", "+avx2,+avxvnni", r"\{vex\}\svpdpwssd.*ymm", 96),
    ],
)
def test_kernel_compiles_to_the_widest_instruction(cpu: str, features: str, instruction: str, count: int) -> None:
    code = "import tests.embedding.test_linear as m; m.print_kernel_assembly()"
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    assembly = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2])

    assert len(re.findall(instruction, assembly.decode())) == count
