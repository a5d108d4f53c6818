// The harness of the self-checking programs. A program runs the cases that its arguments name, or
// all but those after `--except`, or all; `--list` names them. It prints "ok NAME" or "FAILED NAME:
// why" for each, and fails if any did.
#pragma once

#include <hip/hip_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

struct Failure {
  std::string why;
};

struct Case {
  const char *name;
  void (*run)();
};

inline std::vector<Case> &cases() {
  static std::vector<Case> all;
  return all;
}

#define CASE(name)                                                                  \
  static void name();                                                               \
  static const bool name##_is_listed = (cases().push_back({#name, name}), true);    \
  static void name()

#define FAIL(why) throw Failure{"line " + std::to_string(__LINE__) + ": " + (why)}

#define REQUIRE(condition)              \
  do {                                  \
    if (!(condition)) FAIL(#condition); \
  } while (0)

#define EXPECT(code, ...)                                                              \
  do {                                                                                 \
    hipError_t got = (__VA_ARGS__);                                                    \
    if (got != (code)) FAIL(std::string(#__VA_ARGS__ " gave ") + hipGetErrorName(got)); \
  } while (0)

#define HIP(...) EXPECT(hipSuccess, __VA_ARGS__)

#define LAUNCH(...)         \
  do {                      \
    __VA_ARGS__;            \
    HIP(hipGetLastError()); \
  } while (0)

// Requires `actual[i] == expected` for each index `i`.
#define EACH(actual, expected) \
  require_each(__LINE__, actual, [&]([[maybe_unused]] unsigned i) { return expected; })

template <class T, class F> void require_each(int line, const std::vector<T> &actual, F expected) {
  using std::to_string;
  for (unsigned i = 0; i < actual.size(); ++i)
    if (!(actual[i] == T(expected(i))))
      throw Failure{"line " + to_string(line) + ": [" + to_string(i) + "] is " +
                    to_string(actual[i]) + ", not " + to_string(T(expected(i)))};
}

// Device memory, which starts as zeros or as a copy.
template <class T> struct Buffer {
  T *data = nullptr;
  size_t count;

  explicit Buffer(size_t count) : count(count) {
    HIP(hipMalloc(&data, bytes()));
    HIP(hipMemset(data, 0, bytes()));
  }
  explicit Buffer(const std::vector<T> &values) : Buffer(values.size()) {
    HIP(hipMemcpy(data, values.data(), bytes(), hipMemcpyHostToDevice));
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() { (void)hipFree(data); }

  size_t bytes() const { return count * sizeof(T); }
  std::vector<T> read() const {
    std::vector<T> values(count);
    HIP(hipMemcpy(values.data(), data, bytes(), hipMemcpyDeviceToHost));
    return values;
  }
};

// Well-mixed bits that stand in for random input.
__host__ __device__ inline uint32_t mix(uint32_t x) {
  x = (x ^ 0x9e3779b9u ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class T, class F> std::vector<T> table(size_t count, F value) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = value(i);
  return values;
}

inline int run_cases(int argc, char **argv) {
  int failed = 0, run = 0;
  if (argc == 2 && !strcmp(argv[1], "--list")) {
    for (const Case &test : cases()) puts(test.name);
    return 0;
  }
  for (const Case &test : cases()) {
    bool named = false, all_but = argc == 1 || !strcmp(argv[1], "--except");
    for (int i = 1; i < argc; ++i) named |= !strcmp(argv[i], test.name);
    if (named == all_but) continue;
    ++run;
    try {
      test.run();
      HIP(hipDeviceSynchronize());
      printf("ok %s\n", test.name);
    } catch (const Failure &failure) {
      printf("FAILED %s: %s\n", test.name, failure.why.c_str());
      ++failed;
      (void)hipDeviceReset();
    }
    fflush(stdout);
  }
  return failed > 0 || run == 0;
}
