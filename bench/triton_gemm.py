"""Times Triton's usual GEMM of halves in a few of its tutorial's tilings, and checks the results.

Usage: ironstone run --isa ISA -- python3 triton_gemm.py [SIDE]
"""

import sys
import time
from pathlib import Path

import numpy as np
import triton
import triton.language as tl

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/programs/python"))
from triton_kernels import HIP, RANDOM, Array, Driver, check

# Rows, columns and terms of a tile, and waves.
TILINGS = [(128, 128, 32, 4), (128, 128, 64, 4), (128, 256, 16, 4), (128, 128, 32, 8)]
ROUNDS, CHECKED_ROWS = 10, 16


class Tensor(Array):
    """Triton uses buffer instructions for a tensor that is known to be small, as PyTorch's are."""

    def ptr_range(self) -> int:
        return self.size.value


@triton.jit
def gemm_kernel(
    c: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    side: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    tl.assume(side > 0)
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    across, down = tl.arange(0, TERMS)[None, :], tl.arange(0, TERMS)[:, None]
    left, right = a + rows * side + across, b + down * side + columns
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, side, TERMS):
        total = tl.dot(
            tl.load(left, mask=across < side - start, other=0.0),
            tl.load(right, mask=down < side - start, other=0.0),
            total,
        )
        left += TERMS
        right += TERMS * side
    tl.store(c + rows * side + columns, total.to(tl.float16))


def main(side: int) -> None:
    triton.runtime.driver.set_active(Driver())
    a, b = (Tensor((RANDOM.integers(-4, 5, (side, side)) / 4).astype(np.float16)) for _ in "ab")
    checked = RANDOM.integers(0, side, CHECKED_ROWS)
    expected = (a.host[checked].astype(np.float32) @ b.host.astype(np.float32)).astype(np.float16)
    for rows, columns, terms, waves in TILINGS:
        c, times = Tensor(np.zeros_like(a.host)), []
        launch = gemm_kernel[(side // rows, side // columns)]
        for _ in range(ROUNDS):
            start = time.perf_counter()
            launch(c, a, b, side, rows, columns, terms, num_warps=waves, matrix_instr_nonkdim=16)
            check(HIP.hipDeviceSynchronize())
            times.append(time.perf_counter() - start)
        np.testing.assert_array_equal(c.numpy()[checked], expected)
        rate = 2e-9 * side**3 / min(times)
        print(f"{rows}x{columns}x{terms} on {waves} waves: {rate:.0f} GFLOP/s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4096)
