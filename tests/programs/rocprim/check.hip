// rocPRIM's device-wide algorithms against the standard library's.
#include <algorithm>
#include <numeric>

#include "../hip/check.h"

#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/device/device_scan.hpp>

// Not a multiple of any block, and more than the library sorts by merging.
constexpr size_t COUNT = 1'100'003;

// Each algorithm is called twice: for the size of its scratch, and to run.
template <class Algorithm> static void with_scratch(Algorithm run) {
  size_t bytes;
  HIP(run(nullptr, bytes));
  Buffer<char> scratch(bytes);
  HIP(run(scratch.data, bytes));
  HIP(hipDeviceSynchronize());
}

CASE(reduce) {
  auto values = table<uint64_t>(COUNT, mix);
  Buffer<uint64_t> in(values), sum(1);
  with_scratch([&](void *scratch, size_t &bytes) { return rocprim::reduce(scratch, bytes, in.data, sum.data, COUNT); });
  EACH(sum.read(), std::accumulate(values.begin(), values.end(), uint64_t(0)));
}

CASE(scan) {
  auto values = table<uint32_t>(COUNT, mix);
  Buffer<uint32_t> in(values), out(COUNT);
  with_scratch([&](void *scratch, size_t &bytes) { return rocprim::inclusive_scan(scratch, bytes, in.data, out.data, COUNT); });
  std::partial_sum(values.begin(), values.end(), values.begin());
  EACH(out.read(), values[i]);
}

// The keys repeat, so the values show that the sort is stable.
static void sort_pairs(size_t count) {
  auto keys = table<uint32_t>(count, [](size_t i) { return mix(i % 1000); });
  auto order = table<uint32_t>(count, [](size_t i) { return i; });
  Buffer<uint32_t> in(keys), indices(order), sorted(count), places(count);
  with_scratch([&](void *scratch, size_t &bytes) {
    return rocprim::radix_sort_pairs(scratch, bytes, in.data, sorted.data, indices.data, places.data, count);
  });
  std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });
  EACH(places.read(), order[i]);
  EACH(sorted.read(), keys[order[i]]);
}

CASE(radix_sort) { sort_pairs(COUNT); }

CASE(radix_sort_of_a_few_blocks) { sort_pairs(5003); }

int main(int argc, char **argv) { return run_cases(argc, argv); }
