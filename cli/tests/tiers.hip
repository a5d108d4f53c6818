// Launches three kernels in rounds, until its standard input ends. ARGV[1] is how much work each
// has. Every round must give the bits of the first, and run each thread once.
#include <hip/hip_runtime.h>
#include <poll.h>
#include <cstdio>
#include <cstdlib>
#include <vector>

__device__ float churn(float x, int steps) {
    for (int i = 0; i < steps; i++) x = __sinf(x * 3) + __expf(-x * x) + __logf(2 + x * x) * rsqrtf(3 + x * x);
    return x;
}

extern "C" __global__ void many_groups(float *out, unsigned *runs, int steps) {
    unsigned t = blockIdx.x * blockDim.x + threadIdx.x;
    runs[t]++;
    out[t] = churn(t * 1e-4f, steps);
}

// It has no effect until its end, so it can be started again.
extern "C" __global__ void one_long_group(float *out, unsigned *runs, int steps) {
    __shared__ float tile[128];
    tile[threadIdx.x] = churn(threadIdx.x, 500 * steps);
    __syncthreads();
    out[threadIdx.x] = tile[127 - threadIdx.x];
    runs[threadIdx.x]++;
}

extern "C" __global__ void groups_in_a_chain(float *out, unsigned *runs, int steps) {
    unsigned t = blockIdx.x * blockDim.x + threadIdx.x;
    float x = churn(t, steps);
    if (blockIdx.x > 0) {
        while (!__atomic_load_n(&runs[t - blockDim.x], __ATOMIC_ACQUIRE)) {}
        x += out[t - blockDim.x];
    }
    out[t] = x;
    __atomic_fetch_add(&runs[t], 1, __ATOMIC_RELEASE);
}

static bool input_has_ended() {
    pollfd input = {0, POLLIN, 0};
    return poll(&input, 1, 0) > 0;
}

int main(int, char **argv) {
    const int steps = atoi(argv[1]), groups = steps > 0 ? 512 : 1;
    struct { void (*kernel)(float *, unsigned *, int); int groups; std::vector<unsigned> first; } all[] = {
        {many_groups, groups}, {one_long_group, 1}, {groups_in_a_chain, groups}};
    unsigned *out, *runs, checksum = 0;
    if (hipHostMalloc(&out, groups * 512) || hipHostMalloc(&runs, groups * 512)) return 2;
    for (int left = 2; left > 0; left -= input_has_ended()) {
        for (auto &it : all) {
            int threads = it.groups * 128;
            std::fill_n(out, threads, 0), std::fill_n(runs, threads, 0);
            it.kernel<<<it.groups, 128>>>((float *)out, runs, steps);
            if (hipDeviceSynchronize()) return 2;
            if (it.first.empty()) it.first.assign(out, out + threads);
            for (int t = 0; t < threads; t++)
                if (out[t] != it.first[t] || runs[t] != 1) return printf("thread %d is wrong\n", t), 1;
        }
        // With no work, the kernels must not grow hot.
        if (steps == 0) getchar();
    }
    for (auto &it : all)
        for (unsigned word : it.first) checksum = checksum * 31 + word;
    printf("%08x\n", checksum);
    return hipHostFree(out) || hipHostFree(runs);
}
