// A library's matrix products: rocBLAS's, or with -DCUBLAS or -DOPENBLAS that library's.

#define BLAS
#include "harness.hpp"

template <class T> static void gemm(Bench &b, double error) {
    const int n = b.size(256, 2048, 4096);
    auto left = b.random<T>(n * n, -1, 1), right = b.random<T>(n * n, -1, 1), out = b.zeros<T>(n * n);
    b.run([&] { runtime::gemm<T>(n, left.device, right.device, out.device); });
    b.expect(out, {error, 1024}, [&](size_t i) { return product(left, right, n, i); });
    b.measure(flops(2.0 * n * n * n));
}

CASE(sgemm) { gemm<float>(b, 2e-4); }
CASE(hgemm) { gemm<_Float16>(b, 2e-3); }
