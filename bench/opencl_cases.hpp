// The cases that only OpenCL has: builds, translation, and CLBlast.
#pragma once

#include <dlfcn.h>
#include <sys/resource.h>

#include <future>

// A program of `steps` branches, loops and accesses, which no cache has seen.
static std::string new_source(Bench &b, int steps) {
    std::string source = "kernel void fresh(global uint *x, uint n) { uint i = get_global_id(0), a = x[i];\n";
    for (int step = 0; step < steps; step++) {
        const std::string number = std::to_string(b.random() >> 8);
        source += "if (a % 7 < 3) for (uint k = 0; k < n; k++) a = a * " + number + " + x[(a ^ k) & 255];\n"
                  "else a += (uint)(sqrt((float)(a ^ " + number + ")) * n);\n";
    }
    return source + "x[256 + i] = a; }";
}

static void four_builds(Bench &b, std::launch when) {
    b.run([&] {
        std::future<cl_program> programs[4];
        for (auto &program : programs) program = std::async(when, runtime::build, new_source(b, 10));
        for (auto &program : programs) clReleaseProgram(program.get());
    });
    b.measure();
}

CASE_OF(four_builds_in_turn, empty, "builds") { four_builds(b, std::launch::deferred); }
CASE_OF(four_builds_at_once, empty, "builds") { four_builds(b, std::launch::async); }

static double peak_megabytes() {
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1e3;
}

// Times a first launch, which translates the kernel and compiles it for the host.
static void first_launch(Bench &b, int steps) {
    const cl_program usual = std::exchange(runtime::program, runtime::build(new_source(b, steps)));
    auto words = b.words(2 * group);
    const auto launch = runtime::bind("fresh", group, group, words.device, 2);
    runtime::program = usual;
    const double before = peak_megabytes();
    const auto start = std::chrono::steady_clock::now();
    launch(), runtime::finish();
    b.report({}, {microseconds_since(start)});
    b.note("the process grew by %.1f MB", peak_megabytes() - before);
}

CASE_OF(translate_usual, empty, "growth") { first_launch(b, 20); }
CASE_OF(translate_tenfold, empty, "growth") { first_launch(b, 200); }

CASE_OF(million_launches, empty, "growth") {
    b.launch(1, 1);
    b.microseconds(100'000);
    const double before = peak_megabytes();
    b.report({}, {b.microseconds(1'000'000)});
    b.note("the process grew by %.1f MB", peak_megabytes() - before);
}

CASE_OF(clblast_sgemm, empty, "programs") {
    using Sgemm = int(int, int, int, size_t, size_t, size_t, float, cl_mem, size_t, size_t, cl_mem, size_t, size_t,
                      float, cl_mem, size_t, size_t, cl_command_queue *, cl_event *);
    void *const library = dlopen("libclblast.so.1", RTLD_NOW);
    if (!library) throw std::runtime_error("it needs libclblast.so.1 (Debian's libclblast1)");
    const auto sgemm = reinterpret_cast<Sgemm *>(dlsym(library, "CLBlastSgemm"));
    const int n = b.size(64, 1024, 4096), row_major = 101, as_is = 111;
    auto left = b.floats(n * n), right = b.floats(n * n), out = b.zeros<float>(n * n);
    b.run([&] {
        runtime::check(sgemm(row_major, as_is, as_is, n, n, n, 1, left.device, 0, n, right.device, 0, n, 0, out.device,
                             0, n, &runtime::queue, nullptr));
    });
    b.expect(out, {2e-4, 1024}, [&](size_t i) { return product(left, right, n, i); });
    b.measure(flops(2.0 * n * n * n));
}
