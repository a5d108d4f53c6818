"""Times the half-precision product of Triton's tutorial, and prints it as harness.hpp does.

It takes the arguments of harness.hpp's programs, and needs tests/programs/python on its path.
"""

import sys
import time

import numpy as np
import triton
import triton.language as tl
from triton_kernels import HIP, Array, Driver, check

TILE, DEPTH, SAMPLES = 128, 32, 7
SIDES = {"quick": 256, "cpu": 2048, "gpu": 4096}


@triton.jit
def product(
    c: tl.tensor, a: tl.tensor, b: tl.tensor, n: tl.tensor, TILE: tl.constexpr, DEPTH: tl.constexpr
) -> None:
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    inner = tl.arange(0, DEPTH)
    left, right = a + rows * n + inner[None, :], b + inner[:, None] * n + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, n, DEPTH):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left, right = left + DEPTH, right + DEPTH * n
    tl.store(c + rows * n + columns, total.to(tl.float16))


def main() -> None:
    scale, seed, name = sys.argv[1:]
    n, random = SIDES[scale], np.random.default_rng(int(seed))
    triton.runtime.driver.set_active(Driver())
    a, b = random.uniform(-1, 1, (2, n, n)).astype(np.float16)
    arrays = [Array(matrix) for matrix in (np.zeros_like(a), a, b)]

    def microseconds() -> float:
        start = time.perf_counter()
        product[(n // TILE, n // TILE)](*arrays, n, TILE=TILE, DEPTH=DEPTH, enable_fp_fusion=True)
        check(HIP.hipDeviceSynchronize())
        return 1e6 * (time.perf_counter() - start)

    microseconds()
    samples = [microseconds() for _ in range(SAMPLES)]
    rows = random.integers(0, n, 16)
    expected = a[rows].astype(np.float64) @ b
    if np.allclose(arrays[0].numpy()[rows], expected, rtol=2e-3, atol=2e-3):
        print("time", name, 2 * n**3, "GFLOP/s", "f32", 2 * n**3, *samples, sep="\t")
    else:
        print("failure", name, "the product differs from NumPy's", sep="\t")


if __name__ == "__main__":
    main()
