#define KERNEL extern "C" __global__ void
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL shuffles(const unsigned *in, unsigned *out) {
    unsigned x = in[ID], sum = x;
    for (int distance = warpSize / 2; distance; distance /= 2) sum += __shfl_xor(sum, distance);
    out += 6 * ID;
    *out++ = sum;
    *out++ = __shfl(x, 5);
    *out++ = __shfl(x, x % warpSize);
    *out++ = __shfl_up(x, 3);
    *out++ = __shfl_down(x, 2, 8);
    *out++ = __lane_id();
}

KERNEL votes(const unsigned *in, unsigned long long *out) {
    unsigned x = in[ID];
    out += 4 * ID;
    out[0] = __ballot(x & 1);
    out[1] = __any(x % 50 == 0) + 2 * __all(x % 50);
    out[2] = out[3] = 0;
    if (x & 2) {
        out[2] = __ballot(1);
        out[3] = (unsigned)__builtin_amdgcn_readfirstlane(x);
    }
}

KERNEL lane_moves(const unsigned *in, unsigned *out) {
    unsigned x = in[ID];
    out += 5 * ID;
    *out++ = __builtin_amdgcn_update_dpp(7u, x, 0x112, 0xf, 0xf, false); // row_shr:2
    *out++ = __builtin_amdgcn_update_dpp(7u, x, 0x1b, 0xf, 0x5, true);   // quad_perm:[3,2,1,0]
    *out++ = __builtin_amdgcn_update_dpp(7u, x, 0x140, 0x1, 0xf, true);  // row_mirror
    *out++ = __builtin_amdgcn_ds_swizzle(x, 0x101f);                     // lane ^ 4
    *out++ = __builtin_amdgcn_readlane(x, 19);
}

// The compiler merges a wave's additions into one, and hands each lane its share.
KERNEL tickets(const unsigned *in, unsigned *out, unsigned *counters) {
    unsigned x = in[ID];
    if (x & 1) out[2 * ID] = atomicAdd(&counters[0], 1);
    if (x & 2) out[2 * ID + 1] = atomicAdd(&counters[1], x >> 28 | 1);
}

KERNEL float_atomics(const unsigned *in, float *single, double *twice) {
    __shared__ float partial;
    if (threadIdx.x == 0) partial = 0;
    __syncthreads();
    atomicAdd(&partial, float(in[ID] & 255));
    atomicAdd(twice, double(in[ID]));
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(single, partial);
}

// The translator takes the merged atomics after a loop apart again, and folds the float's retries.
KERNEL totals(const unsigned *in, unsigned *words, float *floats, unsigned step) {
    unsigned x = in[ID], rounds = 0;
    for (; x % 5; rounds++) x = x / 2;
    if (rounds > 2) atomicAdd(&words[0], step);
    if (rounds & 1) atomicMax(&words[1], x);
    atomicAdd(&words[2], x);
    atomicAdd(&floats[0], float(rounds));
    atomicAdd(&floats[1 + in[ID] % 3], 0.5f);
}

KERNEL dynamic_shared(const unsigned *in, unsigned *out) {
    extern __shared__ unsigned values[];
    __shared__ unsigned first;
    values[threadIdx.x] = in[ID];
    if (threadIdx.x == 0) first = in[ID];
    unsigned odd = __syncthreads_count(in[ID] & 1);
    out[ID] = (values[blockDim.x - 1 - threadIdx.x] ^ first) + odd;
}

__device__ unsigned total = 5;
__device__ unsigned zeros[3000];
__constant__ unsigned weights[4];

KERNEL variables() {
    atomicAdd(&total, weights[threadIdx.x & 3] + zeros[ID * 20]);
}

// More uniform values than there are SGPRs stay live across a divergent loop, so that they are
// spilled to the lanes of a VGPR, inactive lanes included.
KERNEL lane_spills(const unsigned *__restrict__ in, unsigned *__restrict__ out) {
    unsigned uniform[128], x = in[ID];
#pragma unroll
    for (int i = 0; i < 128; i++) {
        uniform[i] = in[i];
        asm volatile("" : "+s"(uniform[i]));
    }
    for (unsigned rounds = x & 3; rounds; rounds--) {
#pragma unroll
        for (int i = 0; i < 128; i++) x = (x ^ uniform[i]) + 1;
    }
    out[ID] = x;
}

// With no barrier, as programs do that have only ever run in lockstep.
KERNEL handover(const unsigned *in, unsigned *out) {
    out[ID] = in[ID] + 1;
    if (threadIdx.x == 0) {
        unsigned *own = out + blockIdx.x * blockDim.x, sum = 0;
        for (int lane = 1; lane < 32; ++lane) sum += own[lane];
        own[0] = sum;
    }
}

// A wave's barrier is no instruction. The sums' loop has the CPU run the lanes apart if it may.
KERNEL exchange_through_memory(const unsigned *in, unsigned *out) {
    auto sync = [] {
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "wavefront");
        __builtin_amdgcn_wave_barrier();
    };
    unsigned sum = 0;
    for (unsigned at = ID, left = in[ID] % 4; left; left--) sum += at = in[at] % 256;
    out[ID] = sum;
    for (unsigned distance = 16; distance; distance /= 2) {
        sync();
        unsigned other = out[ID ^ distance];
        sync();
        out[ID] = 3 * out[ID] + other;
    }
}
