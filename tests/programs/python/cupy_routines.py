"""Runs one of CuPy's routines, and compares its results with NumPy's."""

import sys
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

RANDOM = np.random.default_rng(1)


def compare(routine: Callable[..., Any], inputs: list[Any], tolerance: float) -> None:
    """`routine` takes CuPy or NumPy, then arrays. The tolerance is a share of the largest value."""
    result = routine(cupy, *map(cupy.asarray, inputs))
    assert isinstance(result, cupy.ndarray)
    expected = routine(np, *(array.astype(np.result_type(array, np.float64)) for array in inputs))
    bound = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(result.get(), expected, atol=bound, rtol=0)


def matmul() -> None:
    for element, tolerance in (np.float32, 1e-5), (np.float64, 1e-13), (np.complex64, 1e-5):
        a, b = (RANDOM.standard_normal(shape).astype(element) for shape in [(200, 150), (150, 90)])
        compare(lambda xp, a, b: xp.matmul(a, b), [a, b], tolerance)


def sort() -> None:
    values = RANDOM.permutation(50_000).astype(np.float32) - 20_000
    compare(lambda xp, values: xp.sort(values), [values], 0)
    compare(lambda xp, values: xp.argsort(values), [values], 0)


def fft() -> None:
    signal = RANDOM.standard_normal(1024) + 1j * RANDOM.standard_normal(1024)
    compare(lambda xp, signal: xp.fft.fft(signal), [signal.astype(np.complex64)], 1e-5)
    compare(lambda xp, image: xp.fft.rfft2(image), [RANDOM.standard_normal((48, 60))], 1e-13)


def solve() -> None:
    for element, tolerance in (np.float32, 1e-3), (np.float64, 1e-11):
        a, b = (RANDOM.standard_normal(shape).astype(element) for shape in [(96, 96), (96, 5)])
        compare(lambda xp, a, b: xp.linalg.solve(a, b), [a, b], tolerance)


def cholesky() -> None:
    """At this size, rocSOLVER relies on a workgroup's waves advancing together."""
    a = RANDOM.standard_normal((70, 70))
    compare(lambda xp, a: xp.linalg.cholesky(a), [a @ a.T + 70 * np.eye(70)], 1e-12)


def main() -> None:
    routines = [matmul, sort, fft, solve, cholesky]
    {routine.__name__: routine for routine in routines}[sys.argv[1]]()
    print("results match on", cupy.cuda.runtime.getDeviceProperties(0)["gcnArchName"].decode())


if __name__ == "__main__":
    main()
