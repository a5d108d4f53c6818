"""Runs a network's layer on tinygrad's default backend or a named one, and compares with NumPy."""

import sys

import numpy as np
from tinygrad import Tensor  # type: ignore[import-not-found]


def main() -> None:
    random = np.random.default_rng(1)
    inputs, weights = random.standard_normal((2, 64, 64), dtype=np.float32)
    device = sys.argv[1] if len(sys.argv) > 1 else None
    layer = (Tensor(inputs, device=device) @ Tensor(weights, device=device)).relu().softmax()
    exponentials = np.exp(np.maximum(inputs.astype(np.float64) @ weights, 0))
    expected = exponentials / exponentials.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(layer.numpy(), expected, rtol=1e-4)
    print("results match")


if __name__ == "__main__":
    main()
