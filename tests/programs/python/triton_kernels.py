"""Runs one of Triton's usual kernels, and compares its result with NumPy's.

Triton leaves memory and streams to PyTorch. `Driver` and `Array` take its place.
"""

import ctypes
import sys
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.backends.amd import driver as amd

HIP = ctypes.CDLL("libamdhip64.so")
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
RANDOM = np.random.default_rng(1)


class Driver(amd.HIPDriver):
    """Device 0 and its null stream."""

    def __init__(self) -> None:
        self.utils = amd.HIPUtils()
        self.launcher_cls = amd.HIPLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"HIP error {status}")


class Array:
    """A copy of a NumPy array on the device. `dtype` names a type that NumPy lacks."""

    def __init__(self, host: Any, dtype: str | None = None) -> None:
        self.host, self.dtype = host.copy(), dtype or host.dtype
        self.address, self.size = ctypes.c_void_p(), ctypes.c_size_t(host.nbytes)
        check(HIP.hipMalloc(ctypes.byref(self.address), self.size))
        check(HIP.hipMemcpy(self.address, self.host.ctypes, self.size, HOST_TO_DEVICE))

    def data_ptr(self) -> int | None:
        return self.address.value

    def numpy(self) -> Any:
        check(HIP.hipMemcpy(self.host.ctypes, self.address, self.size, DEVICE_TO_HOST))
        return self.host


@triton.jit
def softmax_kernel(out: tl.tensor, rows: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(rows + places, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + places, weights / tl.sum(weights, axis=0), mask=inside)


@triton.jit
def matmul_kernel(
    c: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), c.dtype.element_ty)
    for start in range(0, k, TILE):
        inner = start + tl.arange(0, TILE)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        right = tl.load(b + down * n + columns, mask=(down < k) & (columns < n), other=0.0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


@triton.jit
def scaled_kernel(
    c: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    a_scales: tl.tensor,
    b_scales: tl.tensor,
    FORMAT: tl.constexpr,
    SIDE: tl.constexpr,
    BYTES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """A by the transpose of B. Each row is `BYTES` long, and has a scale for each 32 terms."""
    lines = tl.arange(0, SIDE)
    terms = lines[:, None] * BYTES + tl.arange(0, BYTES)[None, :]
    blocks = lines[:, None] * BLOCKS + tl.arange(0, BLOCKS)[None, :]
    left, right = tl.load(a + terms), tl.trans(tl.load(b + terms))
    left_scales, right_scales = tl.load(a_scales + blocks), tl.load(b_scales + blocks)
    total = tl.dot_scaled(left, left_scales, FORMAT, right, right_scales, FORMAT)
    tl.store(c + lines[:, None] * SIDE + lines[None, :], total)


@triton.jit
def attention_kernel(
    out: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    scale: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Causal attention, with the softmax kept up to date as the keys go by."""
    rows, depth = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, DEPTH)[None, :]
    queries = tl.load(q + rows[:, None] * DEPTH + depth)
    most = tl.full((TILE,), -float("inf"), tl.float32)
    weight, total = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, DEPTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        keys = start + tl.arange(0, TILE)
        places = keys[:, None] * DEPTH + depth
        scores = tl.dot(queries, tl.trans(tl.load(k + places))) * scale
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -float("inf"))
        new_most = tl.maximum(most, tl.max(scores, axis=1))
        decay, weights = tl.exp(most - new_most), tl.exp(scores - new_most[:, None])
        total = total * decay[:, None] + tl.dot(weights.to(tl.float16), tl.load(v + places))
        most, weight = new_most, weight * decay + tl.sum(weights, axis=1)
    tl.store(out + rows[:, None] * DEPTH + depth, total / weight[:, None])


def architecture() -> str:
    return str(triton.runtime.driver.active.get_current_target().arch)


def expected_softmax(rows: Any) -> Any:
    weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def softmax() -> None:
    rows = RANDOM.standard_normal((37, 781), dtype=np.float32)
    out = Array(np.zeros_like(rows))
    softmax_kernel[(37,)](out, Array(rows), 781, BLOCK=1024)
    np.testing.assert_allclose(out.numpy(), expected_softmax(rows.astype(np.float64)), rtol=1e-5)


def as_tf32(floats: Any) -> Any:
    return (floats.view(np.uint32) & 0xFFFFE000).view(np.float32)


def matmul() -> None:
    m, n, k = 100, 70, 90
    for element, total in (np.float16, np.float32), (np.float32, np.float32), (np.int8, np.int32):
        a, b = (RANDOM.uniform(-9, 9, shape).astype(element) for shape in [(m, k), (k, n)])
        c = Array(np.zeros((m, n), total))
        grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
        matmul_kernel[grid](c, Array(a), Array(b), m, n, k, TILE=32)
        if element is np.float32 and architecture() == "gfx942":
            a, b = as_tf32(a), as_tf32(b)  # Triton's default, on the one ISA that has it.
        np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ b, atol=1e-3, rtol=0)


def random_floats(shape: tuple[int, ...], bits: int, fraction_bits: int, bias: int) -> Any:
    """The bits and the values of random floats that are from 0.5 to 8 in size."""
    exponents = RANDOM.integers(bias - 1, bias + 3, shape)
    fractions = RANDOM.integers(0, 1 << fraction_bits, shape)
    signs = RANDOM.integers(0, 2, shape)
    codes = signs << (bits - 1) | exponents << fraction_bits | fractions
    significands = fractions / (1 << fraction_bits) + (exponents > 0)
    values = (1 - 2 * signs) * significands * 2.0 ** (np.maximum(exponents, 1) - bias)
    return codes.astype(np.uint16 if bits > 8 else np.uint8), values


def narrow_matmul() -> None:
    m, n, k = 100, 70, 90
    formats = {"bfloat16": (16, 7, 127), "float8_e5m2": (8, 2, 15)}
    if architecture() == "gfx942":
        formats |= {"float8_e4m3fnuz": (8, 3, 8), "float8_e5m2fnuz": (8, 2, 16)}
    elif architecture().startswith(("gfx95", "gfx12")):
        formats |= {"float8_e4m3fn": (8, 3, 7)}
    for name, layout in formats.items():
        (a_bits, a), (b_bits, b) = (random_floats(shape, *layout) for shape in [(m, k), (k, n)])
        c = Array(np.zeros((m, n), np.float32))
        grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
        matmul_kernel[grid](c, Array(a_bits, name), Array(b_bits, name), m, n, k, TILE=32)
        np.testing.assert_allclose(c.numpy(), a @ b, atol=1e-3, rtol=0, err_msg=name)


def scaled_matmul() -> None:
    side, depth = 64, 128
    for name, layout in {"e4m3": (8, 3, 7), "e5m2": (8, 2, 15), "e2m1": (4, 1, 1)}.items():
        codes, values = random_floats((2, side, depth), *layout)
        if name == "e2m1":
            codes = codes[..., ::2] | codes[..., 1::2] << 4
        scales = RANDOM.integers(125, 130, (2, side, depth // 32))
        a, b = values * np.repeat(2.0 ** (scales - 127), 32, axis=2)
        c = Array(np.zeros((side, side), np.float32))
        operands = map(Array, [*codes, *scales.astype(np.uint8)])
        scaled_kernel[(1,)](c, *operands, name, side, codes.shape[2], depth // 32)
        np.testing.assert_allclose(c.numpy(), a @ b.T, atol=1e-2, rtol=0, err_msg=name)


def attention() -> None:
    length, depth = 128, 64
    q, k, v = RANDOM.standard_normal((3, length, depth)).astype(np.float16)
    out, scale = Array(np.zeros((length, depth), np.float32)), depth**-0.5
    attention_kernel[(length // 32,)](out, *map(Array, [q, k, v]), scale, TILE=32, DEPTH=depth)
    scores = np.where(np.tri(length), q.astype(np.float64) @ k.T * scale, -np.inf)
    np.testing.assert_allclose(out.numpy(), expected_softmax(scores) @ v, atol=2e-3)


def main() -> None:
    triton.runtime.driver.set_active(Driver())
    cases = softmax, matmul, narrow_matmul, scaled_matmul, attention
    {case.__name__: case for case in cases}[sys.argv[1]]()
    print("results match on", architecture())


if __name__ == "__main__":
    main()
