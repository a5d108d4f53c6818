// Runs cases on one runtime, and prints their times for `cargo xtask bench` to compare.
//
//     PROGRAM list PART
//     PROGRAM once|quick|checked|cpu|gpu SEED CASE...
//
// `once` runs and checks a quick case, and times nothing. `checked` gives its processor time.
// Each line of output has fields parted by tabs:
//     device   NAME
//     time     CASE  WORK  UNIT  LIMIT  LIMITED_WORK  MICROSECONDS...
//     note     CASE  TEXT
//     failure  CASE  REASON
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

struct Size {
    unsigned x, y, z;
    Size(int x, int y = 1, int z = 1) : x(x), y(y), z(z) {}
};

inline double microseconds_since(std::chrono::steady_clock::time_point start) {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

#if defined(__HIP__) || defined(__NVCC__)
#include "gpu.hpp"
#elif defined(BLAS)
#include "blas.hpp"
#else
#include "opencl.hpp"
#endif

// A device array, and what the host first put in it.
template <class T> struct Array {
    std::vector<T> host;
    runtime::Memory device;

    explicit Array(std::vector<T> values) : host(std::move(values)), device(runtime::allocate(bytes())) {
        runtime::upload(device, host.data(), bytes());
    }
    Array(const Array &) = delete;
    ~Array() { runtime::release(device); }

    size_t bytes() const { return host.size() * sizeof(T); }
    T operator[](size_t index) const { return host[index]; }

    std::vector<T> download() const {
        std::vector<T> values(host.size());
        runtime::download(values.data(), device, bytes());
        return values;
    }
};

// One element of the product of two square matrices.
template <class T> double product(const Array<T> &left, const Array<T> &right, int n, size_t i) {
    double sum = 0;
    for (int k = 0; k < n; k++) sum += double(left[i / n * n + k]) * double(right[k * n + i % n]);
    return sum;
}

// What one run of a case does, for its rate, and how much it must ask of one of the device's limits.
struct Work {
    double amount = 0;
    const char *unit = "";
    const char *limit = "";
    double limited_amount = 0;

    Work with_floor_of(Work other) const { return {amount, unit, other.limit, other.limited_amount}; }
};
inline Work bytes(double amount, const char *limit = "copy") { return {amount, "GB/s", limit, amount}; }
inline Work flops(double amount, const char *limit = "f32") { return {amount, "GFLOP/s", limit, amount}; }
inline Work items(double amount) { return {amount, "G/s"}; }

// How an output may differ from the host's.
struct Tolerance {
    // Relative to one more than the expected value's size.
    double error = 0;
    // How many outputs to check, where the host is slow to compute them.
    size_t samples = 1 << 20;
    // The share that may be wrong, for a chaotic result.
    double outliers = 0;
};

class Bench {
    const char *name;
    runtime::Kernel kernel;
    std::string scale;
    uint64_t state;
    std::function<void()> step;

    template <class T> static T argument(const T &value) { return value; }
    template <class T> static runtime::Memory argument(const Array<T> &array) { return array.device; }

public:
    double microseconds(int steps) const {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < steps; i++) step();
        runtime::finish();
        return microseconds_since(start);
    }

    Bench(const char *name, runtime::Kernel kernel, std::string scale, uint64_t seed)
        : name(name), kernel(kernel), scale(std::move(scale)), state(seed) {}

    int size(int quick, int cpu, int gpu) const { return scale == "gpu" ? gpu : scale == "cpu" ? cpu : quick; }

    // The high half of Knuth's 64-bit linear congruential generator.
    unsigned random() { return (state = state * 6364136223846793005u + 1442695040888963407u) >> 32; }

    template <class T> Array<T> random(size_t count, double low, double high) {
        std::vector<T> values(count);
        for (T &value : values) value = T(low + (high - low) * 0x1p-32 * random());
        return Array<T>(std::move(values));
    }
    Array<float> floats(size_t count) { return random<float>(count, -1, 1); }
    Array<unsigned> words(size_t count) { return random<unsigned>(count, 0, 0x1p32); }
    template <class T> Array<T> zeros(size_t count) { return Array<T>(std::vector<T>(count)); }

    // Makes `action` the thing to time, and does it once.
    void run(std::function<void()> action) {
        step = std::move(action);
        microseconds(1);
    }

    // The same for the case's kernel. `group` divides `items`.
    template <class... Arguments> void launch(Size items, Size group, const Arguments &...arguments) {
        run(runtime::bind(kernel, items, group, argument(arguments)...));
    }

    void wait_after_each() {
        step = [launch = step] { launch(), runtime::finish(); };
    }

    template <class T, class Expected> void expect(const std::vector<T> &got, Tolerance tolerance, Expected expected) {
        const size_t count = std::min(got.size(), tolerance.samples);
        size_t wrong = 0;
        for (size_t sample = 0; sample < count; sample++) {
            const size_t i = count == got.size() ? sample : sample == 0 ? got.size() - 1 : random() % got.size();
            const double value = expected(i);
            if (std::fabs(double(got[i]) - value) <= tolerance.error * (1 + std::fabs(value))) continue;
            if (++wrong > tolerance.outliers * count)
                throw std::runtime_error("output " + std::to_string(i) + " is " + std::to_string(double(got[i])) +
                                         ", not " + std::to_string(value));
        }
    }
    template <class T, class Expected> void expect(const Array<T> &array, Tolerance tolerance, Expected expected) {
        expect(array.download(), tolerance, expected);
    }

    // Each sample is the wall time of enough steps to hide the cost of waiting for them.
    void measure(Work work = {}) {
        if (scale == "once") return;
        if (scale == "checked") return measure_processor_time();
        const double shortest_sample = size(100, 10'000, 5'000), budget = size(1'000, 1'500'000, 200'000);
        int steps = 1;
        while (microseconds(steps) < shortest_sample) steps *= 2;
        std::vector<double> samples;
        for (double spent = 0; samples.size() < 5 || (samples.size() < 25 && spent < budget); spent += samples.back())
            samples.push_back(microseconds(steps));
        for (double &sample : samples) sample /= steps;
        report(work, samples);
    }

    // The time of all the process's threads together, for runtimes that use the cores differently.
    void measure_processor_time() const {
        std::vector<double> samples;
        for (int steps = 1; samples.size() < 3;) {
            const std::clock_t start = std::clock();
            microseconds(steps);
            const double spent = 1e6 * (std::clock() - start) / CLOCKS_PER_SEC;
            if (spent < 20'000) steps *= 4;
            else samples.push_back(spent / steps);
        }
        report({}, samples);
    }

    void report(Work work, const std::vector<double> &samples) const {
        std::printf("time\t%s\t%g\t%s\t%s\t%g", name, work.amount, work.unit, work.limit, work.limited_amount);
        for (double sample : samples) std::printf("\t%g", sample);
        std::printf("\n");
    }

    template <class... Values> void note(const char *format, Values... values) const {
        std::printf(("note\t%s\t" + std::string(format) + "\n").c_str(), name, values...);
    }
};

struct Case {
    const char *name;
    runtime::Kernel kernel;
    std::string part;
    void (*run)(Bench &);
};
inline std::vector<Case> cases;

#define CASE_OF(name, kernel, part)                                                                        \
    static void case_##name(Bench &);                                                                      \
    static const Case &listed_##name = cases.emplace_back(Case{#name, KERNEL(kernel), part, case_##name}); \
    static void case_##name(Bench &b)
#define CASE(name) CASE_OF(name, name, "kernels")

int main(int argc, char **argv) try {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    if (argc < 4) {
        for (const Case &each : cases)
            if (argc < 3 || each.part == argv[2]) std::puts(each.name);
        return 0;
    }
    std::printf("device\t%s\n", runtime::open().c_str());
    for (const Case &each : cases) {
        if (std::find(argv + 3, argv + argc, std::string(each.name)) == argv + argc) continue;
        try {
            Bench bench(each.name, each.kernel, argv[1], std::stoull(argv[2]));
            each.run(bench);
        } catch (const std::exception &error) {
            std::printf("failure\t%s\t%s\n", each.name, error.what());
        }
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
