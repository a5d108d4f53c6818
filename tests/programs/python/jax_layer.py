"""Has JAX work out a matrix product or a layer's gradient on the GPU, and compares with NumPy."""

import sys
from typing import Any

import jax
import numpy as np


def loss(w: Any, x: Any) -> Any:
    return jax.numpy.tanh(x @ w).sum()


def main() -> None:
    random = np.random.default_rng(1)
    x, w = (random.standard_normal(shape, dtype=np.float32) / 3 for shape in [(96, 64), (64, 48)])
    product = x.astype(np.float64) @ w
    function, expected = {
        "matmul": (lambda w, x: x @ w, product),
        "gradient": (jax.grad(loss), x.T @ (1 - np.tanh(product) ** 2)),
    }[sys.argv[1]]
    result = jax.jit(function)(w, x)
    assert result.device.platform == "gpu", result.device
    np.testing.assert_allclose(result, expected, atol=1e-4, rtol=0)
    print("results match on", result.device.compute_capability)


if __name__ == "__main__":
    main()
