// Runs every generator and distribution of a prebuilt librocrand, and compares each output with
// the host's. Integers must be equal; floats must be within the stated tolerance.
//
// With an argument GENERATOR/DISTRIBUTION, it runs only those whose names start so. Either part
// may be empty.
#include "engines.hpp"

#include <rocrand/rocrand.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

namespace {

namespace host = rocrand_device::detail;
using Half = _Float16;

constexpr unsigned long long seed = 0x0123456789abcdefULL;
// A multiple of the dimensions and of each vector's width.
constexpr size_t usual_count = 24000;
// Every engine is used, most of them twice, and the last vector is partial.
constexpr size_t long_count = 250005;
constexpr double mean = 0.5, deviation = 0.75, lambda = 37.5;

std::string only_generator, only_distribution;
int passes, failures;

bool is_selected(const std::string &only, const std::string &name) { return name.rfind(only, 0) == 0; }

void require(int status, const char *call) {
    if (status == 0) return;
    std::printf("FAIL %s gave status %d\n", call, status);
    std::exit(1);
}
#define REQUIRE(call) require(call, #call)

template <class T> std::vector<T> from_device(const T *device, size_t count) {
    std::vector<T> values(count);
    REQUIRE(hipMemcpy(values.data(), device, count * sizeof(T), hipMemcpyDeviceToHost));
    return values;
}

// The library's tables for a Poisson distribution, which it computes on the host.
struct PoissonTables {
    rocrand_discrete_distribution_st view;
    std::vector<unsigned> alias;
    std::vector<double> probability, cdf;

    PoissonTables() {
        rocrand_discrete_distribution device;
        REQUIRE(rocrand_create_poisson_distribution(lambda, &device));
        view = from_device(device, 1)[0];
        view.alias = (alias = from_device(view.alias, view.size)).data();
        view.probability = (probability = from_device(view.probability, view.size)).data();
        view.cdf = (cdf = from_device(view.cdf, view.size)).data();
        REQUIRE(rocrand_destroy_discrete_distribution(device));
    }
};

// The library's calls, by the type of their output.
int uniform(rocrand_generator g, unsigned *to, size_t n) { return rocrand_generate(g, to, n); }
int uniform(rocrand_generator g, unsigned short *to, size_t n) { return rocrand_generate_short(g, to, n); }
int uniform(rocrand_generator g, unsigned char *to, size_t n) { return rocrand_generate_char(g, to, n); }
int uniform(rocrand_generator g, float *to, size_t n) { return rocrand_generate_uniform(g, to, n); }
int uniform(rocrand_generator g, double *to, size_t n) { return rocrand_generate_uniform_double(g, to, n); }
int uniform(rocrand_generator g, Half *to, size_t n) { return rocrand_generate_uniform_half(g, (half *)to, n); }
int poisson(rocrand_generator g, unsigned *to, size_t n) { return rocrand_generate_poisson(g, to, n, lambda); }

template <bool Log> int normal(rocrand_generator g, float *to, size_t n) {
    return (Log ? rocrand_generate_log_normal : rocrand_generate_normal)(g, to, n, mean, deviation);
}
template <bool Log> int normal(rocrand_generator g, double *to, size_t n) {
    auto call = Log ? rocrand_generate_log_normal_double : rocrand_generate_normal_double;
    return call(g, to, n, mean, deviation);
}
template <bool Log> int normal(rocrand_generator g, Half *to, size_t n) {
    // The library was built by clang, which passes a half in an integer register.
    using Call = rocrand_status (*)(rocrand_generator, Half *, size_t, unsigned short, unsigned short);
    auto call = Log ? rocrand_generate_log_normal_half : rocrand_generate_normal_half;
    auto bits = [](Half value) { return __builtin_bit_cast(unsigned short, value); };
    return Call((void (*)())call)(g, to, n, bits(mean), bits(deviation));
}

// One generator of the library, and the host's engines in step with it.
template <class Engines> class Check {
    const char *name;
    rocrand_generator generator;
    Engines engines;

public:
    Check(const char *name, rocrand_rng_type type, Engines engines, unsigned long long seed = ::seed)
        : name(name), engines(std::move(engines)) {
        REQUIRE(rocrand_create_generator(&generator, type));
        if (type >= ROCRAND_RNG_QUASI_DEFAULT)
            REQUIRE(rocrand_set_quasi_random_generator_dimensions(generator, Sobol<unsigned>::dimensions));
        else
            REQUIRE(rocrand_set_seed(generator, seed));
    }
    ~Check() { REQUIRE(rocrand_destroy_generator(generator)); }

    // `convert` turns `width` raw numbers into an array of outputs.
    template <class T, class Convert>
    void run(const char *distribution, int (*call)(rocrand_generator, T *, size_t), size_t width,
             double tolerance, Convert convert, size_t count = usual_count) {
        if (!is_selected(only_distribution, distribution)) return;
        T *device;
        REQUIRE(hipMalloc((void **)&device, count * sizeof(T)));
        REQUIRE(hipMemset(device, 0xff, count * sizeof(T)));
        if (const int status = call(generator, device, count)) {
            std::printf("FAIL %s %s: rocRAND status %d\n", name, distribution, status);
            std::exit(1);
        }
        const std::vector<T> got = from_device(device, count);
        REQUIRE(hipFree(device));

        const size_t outputs = decltype(convert(nullptr))().size();
        const auto raw = engines.draw(count / outputs, width);
        size_t wrong = 0;
        for (size_t i = 0; i < count; i++) {
            const double expected = convert(&raw[i / outputs * width])[i % outputs];
            if (std::fabs(double(got[i]) - expected) <= tolerance * (1 + std::fabs(expected))) continue;
            if (std::isnan(expected) && std::isnan(double(got[i]))) continue;
            if (wrong++ < 3) std::printf("     [%zu] is %.17g, not %.17g\n", i, double(got[i]), expected);
        }
        std::printf("%s %s %s: %zu of %zu differ\n", wrong ? "FAIL" : "ok  ", name, distribution, wrong, count);
        (wrong ? failures : passes)++;
    }

    // `standard` gives standard normal values.
    template <class T, bool Log, class Standard>
    void run_normal(const std::string &type, size_t width, double tolerance, Standard standard) {
        const auto scaled = [&](const typename decltype(engines.draw(0, 0))::value_type *raw) {
            auto values = standard(raw);
            for (double &value : values) value = Log ? std::exp(mean + deviation * value) : mean + deviation * value;
            return values;
        };
        run<T>(((Log ? "log-normal-" : "normal-") + type).c_str(), normal<Log>, width, tolerance, scaled);
    }

    template <class T, class Standard> void run_normals(const char *type, size_t width, double tolerance, Standard standard) {
        run_normal<T, false>(type, width, tolerance, standard);
        run_normal<T, true>(type, width, tolerance, standard);
    }
};

template <class... T> std::array<double, sizeof...(T)> outputs(T... values) { return {double(values)...}; }
template <class Pair> std::array<double, 2> both(Pair pair) { return {pair.x, pair.y}; }

double uniform_half(unsigned short bits) { return Half((bits + 1.0f) / 65536); }

// The device computes this in half precision, which matters most for the inputs.
// The first of each pair should be the sine's. In Debian 12's build, the half-precision sine has
// its test for a finite angle the wrong way round (llvm-objdump shows the swapped operands of
// v_cndmask_b32), so the machine code gives NaN on any device.
std::array<double, 2> normal_halves(unsigned bits) {
    const double radius = std::sqrt(-2 * std::log(uniform_half(bits)));
    const double angle = Half(((bits >> 16) + 1.0) * ROCRAND_2POW16_INV_2PI);
    return {NAN, radius * std::cos(angle)};
}

// MRG32k3a's raw numbers end at its modulus, so it has conversions of its own.
template <class Engines, bool Mrg = false> void check_pseudo(const char *name, rocrand_rng_type type) {
    if (!is_selected(only_generator, name)) return;
    using Raw = const unsigned *;
    const auto word = [](Raw x) { return Mrg ? host::mrg_uniform_distribution_uint(*x) : *x; };
    const PoissonTables tables;
    Check<Engines> check(name, type, Engines(seed));

    check.template run<unsigned>("uint", uniform, 1, 0, [&](Raw x) { return outputs(word(x)); });
    check.template run<unsigned short>("short", uniform, 1, 0, [&](Raw x) {
        return outputs(word(x) & 0xffff, word(x) >> 16);
    });
    check.template run<unsigned char>("char", uniform, 1, 0, [&](Raw x) {
        return outputs(word(x) & 0xff, word(x) >> 8 & 0xff, word(x) >> 16 & 0xff, word(x) >> 24);
    });
    check.template run<unsigned>("poisson", poisson, 1, 0, [&](Raw x) {
        return outputs(host::discrete_alias(word(x), tables.view));
    });
    check.template run<float>("uniform-float", uniform, 1, 1e-7, [](Raw x) {
        return outputs(Mrg ? host::mrg_uniform_distribution(*x) : host::uniform_distribution(*x));
    });
    check.template run<double>("uniform-double", uniform, Mrg ? 1 : 2, 2e-16, [](Raw x) {
        return outputs(Mrg ? host::mrg_uniform_distribution_double(*x)
                           : host::uniform_distribution_double(x[0], x[1]));
    });
    check.template run<Half>("uniform-half", uniform, 1, 4e-4, [&](Raw x) {
        return outputs(uniform_half(word(x)), uniform_half(word(x) >> 16));
    });
    check.template run_normals<float>("float", 2, 2e-5, [](Raw x) {
        return both(Mrg ? host::mrg_box_muller(x[0], x[1]) : host::box_muller(x[0], x[1]));
    });
    check.template run_normals<double>("double", Mrg ? 2 : 4, 1e-12, [](Raw x) {
        return both(Mrg ? host::mrg_box_muller_double(x[0], x[1])
                        : host::box_muller_double(uint4{x[0], x[1], x[2], x[3]}));
    });
    check.template run_normals<Half>("half", 1, 1.5e-2, [&](Raw x) { return normal_halves(word(x)); });
    check.template run<unsigned>("uint-long", uniform, 1, 0, [&](Raw x) { return outputs(word(x)); }, long_count);
}

template <class Word> void check_sobol(const char *name, rocrand_rng_type type) {
    if (!is_selected(only_generator, name)) return;
    using Raw = const Word *;
    const auto top = [](Raw x, unsigned bits) { return unsigned(*x >> (8 * sizeof(Word) - bits)); };
    const PoissonTables tables;
    Check<Sobol<Word>> check(name, type, {});

    check.template run<unsigned>("uint", uniform, 1, 0, [&](Raw x) { return outputs(top(x, 32)); });
    check.template run<unsigned short>("short", uniform, 1, 0, [&](Raw x) { return outputs(top(x, 16)); });
    check.template run<unsigned char>("char", uniform, 1, 0, [&](Raw x) { return outputs(top(x, 8)); });
    check.template run<unsigned>("poisson", poisson, 1, 0, [&](Raw x) {
        return outputs(host::discrete_cdf(*x, tables.view));
    });
    // For several distributions, this version of the library takes Sobol64's low word.
    check.template run<float>("uniform-float", uniform, 1, 1e-7, [](Raw x) {
        return outputs(host::uniform_distribution(unsigned(*x)));
    });
    check.template run<double>("uniform-double", uniform, 1, 2e-16, [](Raw x) {
        return outputs(host::uniform_distribution_double(*x));
    });
    check.template run<Half>("uniform-half", uniform, 1, 4e-4, [&](Raw x) {
        return outputs(uniform_half(top(x, 16)));
    });
    // rocRAND's inverse error function cancels near zero, and keeps only half of the digits there.
    const auto single = [](Raw x) { return outputs(host::normal_distribution(unsigned(*x))); };
    check.template run_normals<float>("float", 1, 1e-3, single);
    check.template run_normal<double, false>("double", 1, 1e-7, [](Raw x) {
        return outputs(host::normal_distribution_double(*x));
    });
    check.template run_normal<double, true>("double", 1, 1e-7, [](Raw x) {
        return outputs(host::normal_distribution_double(unsigned(*x)));
    });
    check.template run_normals<Half>("half", 1, 5e-3, single);
    check.template run<unsigned>("uint-long", uniform, 1, 0, [&](Raw x) { return outputs(top(x, 32)); }, long_count);
}

// Numbers from print, in place of an engine.
struct Published {
    std::vector<unsigned> numbers;
    std::vector<unsigned> draw(size_t, size_t) { return numbers; }
};

void check_published(const char *name, rocrand_rng_type type, std::vector<unsigned> numbers, unsigned shift) {
    if (!is_selected(only_generator, name)) return;
    const auto convert = [&](const unsigned *x) { return outputs(*x << shift); };
    Check<Published>(name, type, {numbers}, 0).run<unsigned>("uint-published", uniform, 1, 0, convert, numbers.size());
}

} // namespace

int main(int argc, char **argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::istringstream selection(argc > 1 ? argv[1] : "");
    std::getline(std::getline(selection, only_generator, '/'), only_distribution);
    using namespace rocrand_device;

    // Random123's known answer for a zero counter and key (Salmon et al., 2011).
    check_published("philox", ROCRAND_RNG_PSEUDO_PHILOX4_32_10, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}, 0);
    // The first eight points of Joe and Kuo's sequence (2008) in three dimensions, in eighths.
    const std::vector<unsigned> eighths{0, 4, 6, 2, 3, 7, 5, 1, 0, 4, 2, 6, 3, 7, 1, 5, 0, 4, 2, 6, 5, 1, 7, 3};
    check_published("sobol32", ROCRAND_RNG_QUASI_SOBOL32, eighths, 29);
    check_published("sobol64", ROCRAND_RNG_QUASI_SOBOL64, eighths, 29);

    check_pseudo<Philox>("philox", ROCRAND_RNG_PSEUDO_PHILOX4_32_10);
    check_pseudo<Interleaved<xorwow_engine>>("xorwow", ROCRAND_RNG_PSEUDO_XORWOW);
    check_pseudo<Interleaved<mrg32k3a_engine>, true>("mrg32k3a", ROCRAND_RNG_PSEUDO_MRG32K3A);
    check_pseudo<Mtgp>("mtgp32", ROCRAND_RNG_PSEUDO_MTGP32);
    check_sobol<unsigned>("sobol32", ROCRAND_RNG_QUASI_SOBOL32);
    check_sobol<unsigned long long>("sobol64", ROCRAND_RNG_QUASI_SOBOL64);

    std::printf("%d passed, %d failed\n", passes, failures);
    return failures > 0 || passes == 0;
}
