// Each kernel's inputs, launch, expected outputs and amount of work.
// A size is given three times: for a quick check, for a CPU and for a GPU.
#include "harness.hpp"

constexpr int group = 256;

static int stream_length(const Bench &b) { return b.size(1 << 14, 1 << 24, 1 << 26); }
static int image_side(const Bench &b) { return b.size(128, 4096, 8192); }

CASE(copy) {
    const int n = stream_length(b);
    auto in = b.floats(n), out = b.zeros<float>(n);
    b.launch(n / 4, group, in, out, n / 4);
    b.expect(out, {}, [&](size_t i) { return in[i]; });
    b.measure(bytes(8.0 * n));
}

CASE(saxpy) {
    const int n = stream_length(b);
    auto x = b.floats(n), y = b.floats(n);
    b.launch(n, group, n, 0.75f, x, y);
    b.expect(y, {1e-6}, [&](size_t i) { return 0.75 * x[i] + y[i]; });
    b.measure(bytes(12.0 * n, "update"));
}

CASE(transpose) {
    const int n = image_side(b);
    auto in = b.floats(n * n), out = b.zeros<float>(n * n);
    b.launch({n, n / 4}, {32, 8}, in, out, n);
    b.expect(out, {}, [&](size_t i) { return in[i % n * n + i / n]; });
    b.measure(bytes(8.0 * n * n));
}

// `block` is the side of the square of results that one work-item makes.
template <class T> static void gemm(Bench &b, int block, double error) {
    const int n = b.size(64, 512, 2048);
    auto left = b.random<T>(n * n, -1, 1), right = b.random<T>(n * n, -1, 1), out = b.zeros<T>(n * n);
    b.launch({n / block, n / block}, {16, 16}, n, left, right, out);
    b.expect(out, {error, 4096}, [&](size_t i) { return product(left, right, n, i); });
    b.measure(flops(2.0 * n * n * n, sizeof(T) == 8 ? "f64" : "f32"));
}

CASE(sgemm_naive) { gemm<float>(b, 1, 2e-4); }
CASE(sgemm_tiled) { gemm<float>(b, 1, 2e-4); }
CASE(dgemm) { gemm<double>(b, 4, 1e-12); }

static bool is_edge(size_t coordinate, int n) { return coordinate % n == 0 || coordinate % n == n - 1u; }

CASE(stencil_2d) {
    const int n = image_side(b);
    auto in = b.floats(n * n), out = b.zeros<float>(n * n);
    b.launch({n, n}, {32, 8}, in, out, n);
    b.expect(out, {1e-6}, [&](size_t i) {
        if (is_edge(i, n) || is_edge(i / n, n)) return 0.0;
        return 0.2 * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
    });
    b.measure(bytes(8.0 * n * n));
}

CASE(stencil_3d) {
    const int n = b.size(32, 256, 384), plane = n * n;
    auto in = b.floats(n * plane), out = b.zeros<float>(n * plane);
    b.launch({n, n, n}, {32, 4, 2}, in, out, n);
    b.expect(out, {1e-6}, [&](size_t i) {
        if (is_edge(i, n) || is_edge(i / n, n) || is_edge(i / plane, n)) return 0.0;
        return 0.4 * in[i] + 0.1 * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - plane] + in[i + plane]);
    });
    b.measure(bytes(8.0 * n * plane));
}

CASE(reduction) {
    const int n = stream_length(b), threads = n / 16;
    auto in = b.floats(n), sums = b.zeros<float>(threads / group);
    b.launch(threads, group, in, sums, n);
    b.expect(sums, {1e-4}, [&](size_t index) {
        double sum = 0;
        for (int first = index * group; first < n; first += threads)
            for (int i = first; i < first + group; i++) sum += in[i];
        return sum;
    });
    b.measure(bytes(4.0 * n, "read"));
}

CASE(scan) {
    const int n = stream_length(b) / 4;
    auto in = b.words(n), out = b.zeros<unsigned>(n);
    b.launch(n, group, in, out);
    b.expect(out, {0, 1 << 16}, [&](size_t last) {
        unsigned sum = 0;
        for (size_t i = last - last % group; i <= last; i++) sum += in[i];
        return sum;
    });
    b.measure(bytes(8.0 * n));
}

CASE(histogram) {
    const int n = stream_length(b);
    auto in = b.words(n), bins = b.zeros<unsigned>(group);
    b.launch(n / 32, group, in, bins, n);
    std::vector<unsigned> counts(group);
    for (unsigned value : in.host) counts[value % group]++;
    b.expect(bins, {}, [&](size_t i) { return counts[i]; });
    b.measure(bytes(4.0 * n, "read"));
}

CASE(spmv) {
    const int rows = stream_length(b) / 32, band = 4096;
    std::vector<int> row_starts{0}, row_columns;
    for (int row = 0; row < rows; row++) {
        for (int i = 8 + b.random() % 17; i > 0; i--) row_columns.push_back((row + b.random() % band) % rows);
        row_starts.push_back(row_columns.size());
    }
    Array<int> starts(row_starts), columns(row_columns);
    auto values = b.floats(row_columns.size()), x = b.floats(rows), y = b.zeros<float>(rows);
    b.launch(rows, group, rows, starts, columns, values, x, y);
    b.expect(y, {1e-5, 1 << 16}, [&](size_t row) {
        double sum = 0;
        for (int i = starts[row]; i < starts[row + 1]; i++) sum += double(values[i]) * x[columns[i]];
        return sum;
    });
    b.measure(bytes(8.0 * row_columns.size() + 12.0 * rows, "read"));
}

CASE(nbody) {
    const int n = b.size(512, 1 << 15, 1 << 17);
    auto bodies = b.random<float>(4 * n, 0, 1), accelerations = b.zeros<float>(3 * n);
    b.launch(n, group, bodies, accelerations, n);
    b.expect(accelerations, {2e-4, 128}, [&](size_t i) {
        double sum = 0;
        for (int other = 0; other < n; other++) {
            const auto along = [&](size_t axis) { return double(bodies[4 * other + axis]) - bodies[i % n * 4 + axis]; };
            const double squared = along(0) * along(0) + along(1) * along(1) + along(2) * along(2) + 0.01;
            sum += along(i / n) * bodies[4 * other + 3] / (squared * std::sqrt(squared));
        }
        return sum / n;
    });
    b.measure(flops(20.0 * n * n));
}

CASE(black_scholes) {
    const int n = stream_length(b) / 4;
    const float rate = 0.02f, volatility = 0.3f;
    auto price = b.random<float>(n, 5, 30), strike = b.random<float>(n, 1, 100);
    auto years = b.random<float>(n, 0.25, 10), call = b.zeros<float>(n);
    b.launch(n, group, n, rate, volatility, price, strike, years, call);
    b.expect(call, {1e-4, 1 << 16}, [&](size_t i) {
        const auto cdf = [](double d) { return std::erfc(-d / std::sqrt(2.0)) / 2; };
        const double spread = volatility * std::sqrt(years[i]);
        const double d = (std::log(price[i] / strike[i]) + rate * years[i]) / spread + spread / 2;
        return price[i] * cdf(d) - strike[i] * std::exp(-rate * years[i]) * cdf(d - spread);
    });
    b.measure(items(n).with_floor_of(bytes(16.0 * n, "update")));
}

CASE(mandelbrot) {
    const int n = b.size(128, 1024, 4096), limit = b.size(64, 256, 1024);
    const float step = 3.0f / n, left = -2 + 0x1p-32f * b.random() * step, top = -1.5f;
    auto rounds = b.zeros<int>(n * n);
    b.launch({n, n}, {16, 16}, n, left, top, step, limit, rounds);
    // Near the set's edge, a fused multiply and add changes the count.
    b.expect(rounds, {0, 1 << 14, 0.01}, [&](size_t pixel) {
        const float cx = left + pixel % n * step, cy = top + pixel / n * step;
        int i = 0;
        for (float x = 0, y = 0; i < limit && x * x + y * y <= 4; i++) {
            const float next = x * x - y * y + cx;
            y = 2 * x * y + cy;
            x = next;
        }
        return i;
    });
    double total = 0;
    for (int count : rounds.download()) total += count;
    b.measure(flops(8 * total));
}

CASE(bitonic_sort) {
    const int n = stream_length(b) / 16;
    auto in = b.words(n), out = b.zeros<unsigned>(n);
    b.launch(n, group, in, out);
    std::vector<unsigned> sorted = in.host;
    for (auto run = sorted.begin(); run != sorted.end(); run += group) std::sort(run, run + group);
    b.expect(out, {}, [&](size_t i) { return sorted[i]; });
    b.measure(items(n).with_floor_of(bytes(8.0 * n)));
}

CASE(hash) {
    const int n = stream_length(b) / 16, rounds = 80;
    auto keys = b.words(n), out = b.zeros<unsigned>(n);
    b.launch(n, group, keys, out, rounds);
    b.expect(out, {0, 1 << 14}, [&](size_t i) {
        unsigned s[] = {keys[i], unsigned(i), 0x61707865, 0x3320646e};
        const auto mix = [&](int sum, int term, int turned, int bits) {
            s[turned] ^= s[sum] += s[term];
            s[turned] = s[turned] << bits | s[turned] >> (32 - bits);
        };
        for (int r = 0; r < rounds; r++) mix(0, 1, 3, 16), mix(2, 3, 1, 12), mix(0, 1, 3, 8), mix(2, 3, 1, 7);
        return s[0] ^ s[1] ^ s[2] ^ s[3];
    });
    b.measure(items(n));
}

CASE(softmax) {
    const int width = 2048, n = stream_length(b) / 4;
    auto in = b.random<float>(n, -8, 8), out = b.zeros<float>(n);
    b.launch(n / width * group, group, in, out, width);
    b.expect(out, {1e-7, 2048}, [&](size_t i) {
        double sum = 0;
        for (int k = 0; k < width; k++) sum += std::exp(double(in[i - i % width + k]));
        return std::exp(double(in[i])) / sum;
    });
    b.measure(bytes(8.0 * n));
}

CASE_OF(launch_in_order, empty, "runtime") {
    b.launch(1, 1);
    b.measure();
}

CASE_OF(launch_and_wait, empty, "runtime") {
    b.launch(1, 1);
    b.wait_after_each();
    b.measure();
}

// `host` has room for the stream's words.
static void transfer(Bench &b, bool is_upload, unsigned *host) {
    const int n = stream_length(b);
    auto array = b.words(n);
    if (is_upload) {
        std::generate_n(host, n, [&] { return b.random(); });
        b.run([&] { runtime::upload(array.device, host, array.bytes()); });
    } else {
        b.run([&] { runtime::download(host, array.device, array.bytes()); });
    }
    b.expect(is_upload ? array.download() : array.host, {}, [&](size_t i) { return host[i]; });
    b.measure(bytes(array.bytes(), ""));
}

CASE_OF(upload_pageable, empty, "runtime") { transfer(b, true, std::vector<unsigned>(stream_length(b)).data()); }
CASE_OF(download_pageable, empty, "runtime") { transfer(b, false, std::vector<unsigned>(stream_length(b)).data()); }

#ifdef GPU
// A hundred empty kernels in a row.
CASE_OF(graph_replay, empty, "runtime") {
    GPU(Stream_t) stream;
    GPU(Graph_t) graph;
    GPU(GraphExec_t) instance;
    runtime::check(GPU(StreamCreate)(&stream));
    runtime::check(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeGlobal)));
    for (int node = 0; node < 100; node++) kernels::empty<<<1, 1, 0, stream>>>();
    runtime::check(GPU(StreamEndCapture)(stream, &graph));
    runtime::check(GPU(GraphInstantiateWithFlags)(&instance, graph, 0));
    b.run([&] { runtime::check(GPU(GraphLaunch)(instance, stream)); });
    b.measure();
    runtime::check(GPU(GraphExecDestroy)(instance));
    runtime::check(GPU(GraphDestroy)(graph));
    runtime::check(GPU(StreamDestroy)(stream));
}

static std::shared_ptr<unsigned> pinned_words(size_t count) {
    return {static_cast<unsigned *>(runtime::allocate_pinned(4 * count)), runtime::release_pinned};
}

CASE_OF(upload_pinned, empty, "runtime") { transfer(b, true, pinned_words(stream_length(b)).get()); }
CASE_OF(download_pinned, empty, "runtime") { transfer(b, false, pinned_words(stream_length(b)).get()); }

CASE_OF(read, limit_read, "limits") {
    const int n = stream_length(b);
    auto in = b.floats(n), out = b.zeros<float>(1);
    b.launch(n / 8, group, in, out);
    b.measure(bytes(4.0 * n, "read"));
}

CASE_OF(update, limit_update, "limits") {
    const int n = stream_length(b);
    auto in = b.floats(n), out = b.floats(n);
    b.launch(n / 4, group, in, out);
    b.measure(bytes(12.0 * n, "update"));
}

template <class T> static void multiply_and_add(Bench &b, const char *limit) {
    const int n = stream_length(b) / 16;
    auto out = b.zeros<T>(n);
    b.launch(n, group, out, T(0.5));
    b.expect(out, {1e-6}, [](size_t) { return 4; });
    b.measure(flops(2.0 * 4 * 1024 * n, limit));
}

CASE_OF(f32, limit_f32, "limits") { multiply_and_add<float>(b, "f32"); }
CASE_OF(f64, limit_f64, "limits") { multiply_and_add<double>(b, "f64"); }
#else
#include "opencl_cases.hpp"
#endif
