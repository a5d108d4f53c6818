// The benchmark's runtime calls for gemm.cpp: rocBLAS on HIP, cuBLAS on CUDA, or OpenBLAS on the host.
// They are declared here, since the libraries' packages come without headers.
#pragma once

#include <cstring>

#ifdef CUBLAS
#define CALL(name) cuda##name
#define CREATE_HANDLE cublasCreate_v2
#else
#define CALL(name) hip##name
#define CREATE_HANDLE rocblas_create_handle
#endif

extern "C" {
int CALL(Malloc)(void **, size_t), CALL(Free)(void *), CALL(Memcpy)(void *, const void *, size_t, int), CALL(DeviceSynchronize)();
int CREATE_HANDLE(void **);
int cublasGemmEx(void *, int, int, int, int, int, const void *, const void *, int, int, const void *, int, int,
                 const void *, void *, int, int, int, int);
int rocblas_gemm_ex(void *, int, int, int, int, int, const void *, const void *, int, int, const void *, int, int,
                    const void *, const void *, int, int, void *, int, int, int, int, int, unsigned);
char *openblas_get_config();
void cblas_sgemm(int, int, int, int, int, int, float, const void *, int, const void *, int, float, void *, int);
}

namespace runtime {

using Memory = void *;
using Kernel = std::nullptr_t;
#define KERNEL(name) nullptr
std::function<void()> bind(...);

constexpr int as_is = 111;

#ifdef OPENBLAS

inline std::string open() { return openblas_get_config(); }
inline Memory allocate(size_t bytes) { return std::aligned_alloc(4096, bytes); }
inline void release(Memory memory) { std::free(memory); }
inline void finish() {}
inline void upload(Memory to, const void *from, size_t bytes) { std::memcpy(to, from, bytes); }
inline void download(void *to, Memory from, size_t bytes) { std::memcpy(to, from, bytes); }

// Multiplies square matrices in row-major order.
template <class T> void gemm(int n, Memory left, Memory right, Memory out) {
    const int row_major = 101;
    if (sizeof(T) != sizeof(float)) throw std::runtime_error("OpenBLAS is timed in single precision");
    cblas_sgemm(row_major, as_is, as_is, n, n, n, 1, left, n, right, n, 0, out, n);
}

#else

inline void *handle;

inline void check(int status) {
    if (status != 0) throw std::runtime_error("a call failed with status " + std::to_string(status));
}

inline std::string open() { return check(CREATE_HANDLE(&handle)), ""; }

inline Memory allocate(size_t bytes) {
    Memory memory;
    check(CALL(Malloc)(&memory, bytes));
    return memory;
}

inline void release(Memory memory) { CALL(Free)(memory); }
inline void finish() { check(CALL(DeviceSynchronize)()); }
inline void upload(Memory to, const void *from, size_t bytes) { check(CALL(Memcpy)(to, from, bytes, 1)); }
inline void download(void *to, Memory from, size_t bytes) { check(CALL(Memcpy)(to, from, bytes, 2)); }

// These libraries' order is column-major, so the factors swap. The sums are in single precision.
template <class T> void gemm(int n, Memory left, Memory right, Memory out) {
    const float one = 1, zero = 0;
#ifdef CUBLAS
    const int half = 2, single = 0, single_sums = 68, type = sizeof(T) == sizeof(float) ? single : half;
    check(cublasGemmEx(handle, 0, 0, n, n, n, &one, right, type, n, left, type, n, &zero, out, type, n, single_sums, -1));
#else
    const int half = 150, single = 151, type = sizeof(T) == sizeof(float) ? single : half;
    check(rocblas_gemm_ex(handle, as_is, as_is, n, n, n, &one, right, type, n, left, type, n, &zero, out, type, n, out,
                          type, n, single, 0, 0, 0));
#endif
}

#endif

} // namespace runtime
