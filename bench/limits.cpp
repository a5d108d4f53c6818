// Prints what the processor can do at best, with plain threads running the simplest loops.
#include <immintrin.h>
#include <sched.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

using Microseconds = std::chrono::duration<double, std::micro>;

// The best rate, in units a microsecond, when each core does `amount` by calling `work(core)`.
template <class Work> double best_rate(int cores, double amount, Work work) {
    constexpr int rounds = 12;
    std::barrier ready(cores);
    double best = 0;
    const auto take_part = [&](int core) {
        for (int round = 0; round < rounds; round++) {
            ready.arrive_and_wait();
            const auto start = std::chrono::steady_clock::now();
            work(core);
            ready.arrive_and_wait();
            if (core == 0) best = std::max(best, cores * amount / Microseconds(std::chrono::steady_clock::now() - start).count());
        }
    };
    std::vector<std::jthread> others;
    for (int core = 1; core < cores; core++) others.emplace_back(take_part, core);
    take_part(0);
    return best;
}

#ifdef __AVX512F__
#define WIDE(name) _mm512_##name
using Floats = float __attribute__((vector_size(64)));
#else
#define WIDE(name) _mm256_##name
using Floats = float __attribute__((vector_size(32)));
#endif

// Twelve chains hide the latency of a fused multiply and add.
template <class Vector> void multiply_and_add(Vector seed, int rounds) {
    asm volatile("" : "+v"(seed));
    Vector chains[12];
    // Unless every index is a constant, GCC keeps the chains in memory.
#pragma GCC unroll 12
    for (int i = 0; i < 12; i++) chains[i] = seed;
    for (int round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (int i = 0; i < 12; i++) {
            Vector chain = chains[i] * seed + seed;
            asm volatile("" : "+v"(chain));
            chains[i] = chain;
        }
    }
}

int main() {
    // As large as the streaming kernels' arrays.
    constexpr size_t bytes = 64 << 20;
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    const int cores = CPU_COUNT(&allowed), rounds = 1 << 21;
    const size_t share = bytes / sizeof(Floats) / cores, share_bytes = share * sizeof(Floats);
    std::vector<Floats> x(share * cores, WIDE(set1_ps)(1)), y = x;
    const auto report = [&](const char *name, double amount, auto work) {
        std::printf("limit\t%s\t%g\n", name, best_rate(cores, amount, work));
    };
    report("read", share_bytes, [&](int core) {
        Floats sum = {};
        for (size_t i = core * share; i < (core + 1) * share; i++) sum += x[i];
        y[core * share] = sum;
    });
    report("copy", 2 * share_bytes, [&](int core) {
        for (size_t i = core * share; i < (core + 1) * share; i++) WIDE(stream_ps)(reinterpret_cast<float *>(&y[i]), x[i]);
        _mm_sfence();
    });
    report("update", 3 * share_bytes, [&](int core) {
        for (size_t i = core * share; i < (core + 1) * share; i++) y[i] += x[i];
    });
    const double flops = 2.0 * 12 * rounds * sizeof(Floats) / sizeof(float);
    report("f32", flops, [&](int) { multiply_and_add(WIDE(set1_ps)(0.5f), rounds); });
    report("f64", flops / 2, [&](int) { multiply_and_add(WIDE(set1_pd)(0.5), rounds); });
}
