// The host's account of which raw numbers librocrand 5.3 turns into each output.
#pragma once

// rocRAND's engines and distributions, built for the host.
#define FQUALIFIERS inline
#include <hip/hip_runtime.h>
#include <cstring>
#include <rocrand/rocrand_kernel.h>
#include <rocrand/rocrand_mtgp32_11213.h>

#include <vector>

// In each class, draw(groups, width) gives the raw numbers of the next request: `width` for each
// group of outputs.

// XORWOW and MRG32k3a: groups take turns among the engines, each a subsequence of its own.
template <class Engine> class Interleaved {
    static constexpr size_t engine_count = 512 * 256;
    std::vector<Engine> engines;
    size_t turn = 0;

public:
    explicit Interleaved(unsigned long long seed) {
        for (Engine engine(seed, 0, 0); engines.size() < engine_count; engine.discard_subsequence(1))
            engines.push_back(engine);
    }

    std::vector<unsigned> draw(size_t groups, size_t width) {
        std::vector<unsigned> raw;
        for (size_t group = 0; group < groups; group++, turn++)
            for (size_t i = 0; i < width; i++) raw.push_back(engines[turn % engine_count]());
        return raw;
    }
};

// Philox: one sequence.
class Philox {
    rocrand_device::philox4x32_10_engine engine;

public:
    explicit Philox(unsigned long long seed) : engine(seed, 0, 0) {}

    std::vector<unsigned> draw(size_t groups, size_t width) {
        std::vector<unsigned> raw(groups * width);
        for (unsigned &number : raw) number = engine();
        return raw;
    }
};

// MTGP32: blocks of groups take turns. rocRAND's engine steps only on a device, so the recursion
// here is that of Saito and Matsumoto, "Variants of Mersenne Twister Suitable for Graphic
// Processors" (2013), over rocRAND's parameters and seeding.
class Mtgp {
    static constexpr size_t engine_count = 512, block = 256;
    std::vector<std::vector<unsigned>> sequences;

    unsigned next(size_t engine) {
        const mtgp32_params_fast_t &p = mtgp32dc_params_fast_11213[engine];
        std::vector<unsigned> &sequence = sequences[engine];
        const unsigned *x = &sequence[sequence.size() - MTGP_N];
        unsigned mixed = (x[0] & p.mask) ^ x[1];
        mixed ^= (mixed << p.sh1) ^ (x[p.pos] >> p.sh2);
        mixed ^= p.tbl[mixed % 16];
        unsigned temper = x[p.pos - 1];
        temper ^= temper >> 16;
        temper ^= temper >> 8;
        sequence.push_back(mixed);
        return mixed ^ p.tmp_tbl[temper % 16];
    }

public:
    explicit Mtgp(unsigned long long seed) : sequences(engine_count, std::vector<unsigned>(MTGP_N)) {
        for (unsigned engine = 0; engine < engine_count; engine++)
            rocrand_device::rocrand_mtgp32_init_state(sequences[engine].data(),
                                                      &mtgp32dc_params_fast_11213[engine],
                                                      unsigned(seed ^ seed >> 32) + engine + 1);
    }

    std::vector<unsigned> draw(size_t groups, size_t width) {
        const size_t blocks = (groups + block - 1) / block;
        std::vector<unsigned> raw(blocks * block * width);
        for (size_t b = 0; b < blocks; b++)
            for (size_t i = 0; i < width; i++)
                for (size_t group = b * block; group < (b + 1) * block; group++)
                    raw[group * width + i] = next(b % engine_count);
        return raw;
    }
};

// Sobol, in the first three dimensions of Joe and Kuo (2008), whose polynomials are 1, x + 1 and
// x^2 + x + 1. The output holds one dimension after another.
template <class Word> class Sobol {
    static constexpr unsigned bits = 8 * sizeof(Word);
    Word directions[3][bits];
    size_t first_point = 0;

public:
    static constexpr unsigned dimensions = 3;

    Sobol() {
        auto &[a, b, c] = directions;
        a[0] = b[0] = c[0] = Word(1) << (bits - 1);
        for (unsigned i = 1; i < bits; i++) {
            a[i] = a[i - 1] >> 1;
            b[i] = b[i - 1] ^ b[i - 1] >> 1;
            c[i] = i == 1 ? b[1] : c[i - 1] ^ c[i - 2] ^ c[i - 2] >> 2;
        }
    }

    std::vector<Word> draw(size_t groups, size_t) {
        const size_t points = groups / dimensions;
        std::vector<Word> raw(groups);
        for (size_t i = 0; i < groups; i++) {
            const size_t point = first_point + i % points, gray = point ^ point >> 1;
            for (unsigned bit = 0; gray >> bit; bit++)
                if (gray >> bit & 1) raw[i] ^= directions[i / points][bit];
        }
        first_point += points;
        return raw;
    }
};
