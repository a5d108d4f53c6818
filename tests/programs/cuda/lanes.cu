// Shuffles, votes and atomics, in source that is both CUDA and HIP. Each kernel's results are printed
// as a hash, and do not depend on the order in which threads run.
#include <cstdio>
#include <vector>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define API(name) hip##name
#define WARP(name, mask, ...) __##name(__VA_ARGS__)
#else
#define API(name) cuda##name
#define WARP(name, mask, ...) __##name##_sync(mask, __VA_ARGS__)
#endif

typedef unsigned u32;
typedef unsigned long long u64;
const u32 ALL = ~0u, BLOCKS = 3, THREADS = 96, COLUMNS = 16, COUNT = BLOCKS * THREADS;

#define ID (blockIdx.x * blockDim.x + threadIdx.x)
#define KERNEL(name) __global__ void name(const u32 *in, u64 *out)

KERNEL(shuffles) {
    u32 x = in[ID];
    out += COLUMNS * ID;
    *out++ = WARP(shfl, ALL, x, 5);
    *out++ = WARP(shfl, ALL, x, x >> 27);
    *out++ = WARP(shfl, ALL, x, x >> 26, 8);
    *out++ = WARP(shfl_up, ALL, x, 3);
    *out++ = WARP(shfl_up, ALL, x, x & 7, 16);
    *out++ = WARP(shfl_down, ALL, x, 31);
    *out++ = WARP(shfl_down, ALL, x, x & 3, 4);
    *out++ = WARP(shfl_xor, ALL, x, 21);
    *out++ = WARP(shfl_xor, ALL, x, 2, 4);
    *out++ = WARP(shfl_down, ALL, u64(x) * x, 7);
    *out++ = __double_as_longlong(WARP(shfl_xor, ALL, x * 0.25, 16));
}

KERNEL(scans) {
    u32 x = in[ID], sum = x, most = x, lane = threadIdx.x % 32;
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u32 below = WARP(shfl_up, ALL, sum, distance);
        if (lane >= distance) sum += below;
        most = max(most, WARP(shfl_xor, ALL, most, distance));
    }
    out[COLUMNS * ID] = sum;
    out[COLUMNS * ID + 1] = most;
}

KERNEL(votes) {
    u32 x = in[ID], odd = WARP(ballot, ALL, x & 1);
    out += COLUMNS * ID;
    out[0] = odd;
    out[1] = !!WARP(any, ALL, x % 50 == 0);
    out[2] = !!WARP(all, ALL, x % 40);
    if (x & 1) {
        out[3] = WARP(ballot, odd, x & 2);
        out[4] = !!WARP(all, odd, x % 17);
        out[5] = WARP(shfl, odd, x, __ffs(odd) - 1);
    }
    // Lanes leave one by one.
    for (u32 round = 0, staying = ALL; ; round++) {
        staying = WARP(ballot, staying, round < x % 5);
        if (round == x % 5) break;
        out[6] = out[6] * 31 + staying;
    }
}

KERNEL(block_votes) {
    u32 x = in[ID];
    out += COLUMNS * ID;
    out[0] = __syncthreads_count(x & 4);
    out[1] = !!__syncthreads_and(x % 150);
    out[2] = !!__syncthreads_or(x % 150 == 1);
}

__device__ void update(u64 *cells, u32 x) {
    atomicAdd((u32 *)&cells[0], x);
    atomicSub((u32 *)&cells[1], x);
    atomicMin((int *)&cells[2], int(x));
    atomicMax((u32 *)&cells[3], x);
    atomicOr((u32 *)&cells[4], x & x >> 7 & x >> 13 & x >> 20);
    atomicXor((u32 *)&cells[5], x);
    atomicInc((u32 *)&cells[6], 37);
    atomicDec((u32 *)&cells[7], 41);
    atomicAdd(&cells[8], u64(x) * x);
    atomicMax(&cells[9], u64(x) * (x >> 3));
    atomicAdd((float *)&cells[10], float(x & 255));
    atomicAdd((double *)&cells[11], double(x));
    for (u32 seen = 0, found; (found = atomicCAS((u32 *)&cells[12], seen, seen * 3 + 1)) != seen;) seen = found;
    atomicXor(&cells[13], atomicExch(&cells[14], u64(x)) ^ x);
}

KERNEL(global_atomics) { update(out, in[ID]); }

KERNEL(shared_atomics) {
    __shared__ u64 cells[COLUMNS];
    if (threadIdx.x < COLUMNS) cells[threadIdx.x] = 0;
    __syncthreads();
    if (in[ID] % 3) update(cells, in[ID]);
    __syncthreads();
    if (threadIdx.x < COLUMNS) out[COLUMNS * blockIdx.x + threadIdx.x] = cells[threadIdx.x];
}

// Every ticket is handed out once.
KERNEL(tickets) {
    if (in[ID] & 6) out[COLUMNS * (1 + atomicAdd((u32 *)out, 1))] += 1;
}

int main() {
    std::vector<u32> input(COUNT);
    u32 state = 1, *in;
    for (u32 &x : input) {
        state = state * 747796405 + 2891336453;
        x = state ^ state >> 15;
    }
    std::vector<u64> output(COLUMNS * (COUNT + 1));
    size_t bytes = output.size() * sizeof(u64);
    u64 *out;
    if (API(Malloc)(&in, COUNT * 4) || API(Malloc)(&out, bytes) || API(Memcpy)(in, input.data(), COUNT * 4, API(MemcpyHostToDevice))) return 1;
#define RUN(name)                                                                   \
    {                                                                               \
        if (API(Memset)(out, 0, bytes)) return 1;                                   \
        name<<<BLOCKS, THREADS>>>(in, out);                                         \
        if (API(Memcpy)(output.data(), out, bytes, API(MemcpyDeviceToHost))) return 1; \
        u64 hash = 0;                                                               \
        for (size_t at = 0; at < output.size(); at += COLUMNS) {                    \
            /* Exchanges leave two cells that depend on the order, but agree. */    \
            output[at + 13] ^= output[at + 14], output[at + 14] = 0;                \
        }                                                                           \
        for (u64 value : output) hash = (hash ^ hash >> 29 ^ value) * 0x100000001b3; \
        printf("%s %016llx\n", #name, hash);                                        \
    }
    RUN(shuffles) RUN(scans) RUN(votes) RUN(block_votes) RUN(global_atomics) RUN(shared_atomics) RUN(tickets)
}
