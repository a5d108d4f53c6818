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
    """A copy of a NumPy array on the device."""

    def __init__(self, host: Any) -> None:
        self.host, self.dtype = host.copy(), host.dtype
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
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0)
        right = tl.load(b + down * n + columns, mask=(down < k) & (columns < n), other=0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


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


def expected_softmax(rows: Any) -> Any:
    weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def softmax() -> None:
    rows = RANDOM.standard_normal((37, 781), dtype=np.float32)
    out = Array(np.zeros_like(rows))
    softmax_kernel[(37,)](out, Array(rows), 781, BLOCK=1024)
    np.testing.assert_allclose(out.numpy(), expected_softmax(rows.astype(np.float64)), rtol=1e-5)


def matmul() -> None:
    m, n, k = 100, 70, 90
    for element, total in (np.float16, np.float32), (np.float32, np.float32), (np.int8, np.int32):
        a, b = (RANDOM.uniform(-9, 9, shape).astype(element) for shape in [(m, k), (k, n)])
        c = Array(np.zeros((m, n), total))
        grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
        matmul_kernel[grid](c, Array(a), Array(b), m, n, k, TILE=32)
        np.testing.assert_allclose(c.numpy(), a.astype(np.float64) @ b, atol=1e-3, rtol=0)


def attention() -> None:
    length, depth = 128, 64
    q, k, v = RANDOM.standard_normal((3, length, depth)).astype(np.float16)
    out, scale = Array(np.zeros((length, depth), np.float32)), depth**-0.5
    attention_kernel[(length // 32,)](out, *map(Array, [q, k, v]), scale, TILE=32, DEPTH=depth)
    scores = np.where(np.tri(length), q.astype(np.float64) @ k.T * scale, -np.inf)
    np.testing.assert_allclose(out.numpy(), expected_softmax(scores) @ v, atol=2e-3)


def main() -> None:
    triton.runtime.driver.set_active(Driver())
    {"softmax": softmax, "matmul": matmul, "attention": attention}[sys.argv[1]]()
    print("results match on", triton.runtime.driver.active.get_current_target().arch)


if __name__ == "__main__":
    main()
