// Debian's prebuilt rocSPARSE against dense arithmetic on the host. The entries are small integers,
// so every order of summation gives the same floats.
#include <rocsparse/rocsparse.h>

#include <algorithm>

#include "../hip/check.h"

#define SPARSE(...) REQUIRE((__VA_ARGS__) == rocsparse_status_success)

constexpr int N = 300;
constexpr auto PLAIN = rocsparse_operation_none;
constexpr auto FROM_ZERO = rocsparse_index_base_zero;
constexpr float ONE = 1, ZERO = 0;

// N rows of N.
using Dense = std::vector<float>;

// About one entry in twenty, and a few full rows.
static Dense random_matrix(uint32_t seed) {
  return table<float>(N * N, [&](size_t i) {
    uint32_t bits = mix(i + seed * N * N);
    return bits % 20 == 0 || i / N % 97 == 5 ? float(bits / 20 % 3 + 1) : 0.f;
  });
}

struct HostCsr {
  std::vector<int> starts{0}, columns;
  std::vector<float> values;
  explicit HostCsr(const Dense &dense) {
    for (int i = 0; i < N * N; ++i) {
      if (dense[i] != 0) columns.push_back(i % N), values.push_back(dense[i]);
      if (i % N == N - 1) starts.push_back(values.size());
    }
  }
};

struct Csr {
  int count;
  Buffer<int> starts, columns;
  Buffer<float> values;
  explicit Csr(int count) : count(count), starts(N + 1), columns(count), values(count) {}
  explicit Csr(const HostCsr &host) : count(host.values.size()), starts(host.starts), columns(host.columns), values(host.values) {}
  void require_equal(const Dense &dense) const {
    HostCsr expected(dense);
    REQUIRE(starts.read() == expected.starts && columns.read() == expected.columns && values.read() == expected.values);
  }
};

struct Library {
  rocsparse_handle handle;
  rocsparse_mat_descr general;
  rocsparse_mat_info info;
  Library() {
    SPARSE(rocsparse_create_handle(&handle));
    SPARSE(rocsparse_create_mat_descr(&general));
    SPARSE(rocsparse_create_mat_info(&info));
  }
  ~Library() { rocsparse_destroy_mat_info(info), rocsparse_destroy_mat_descr(general), rocsparse_destroy_handle(handle); }
};

static std::vector<float> product(const Dense &a, const std::vector<float> &x) {
  std::vector<float> y(N);
  for (int i = 0; i < N * N; ++i) y[i / N] += a[i] * x[i % N];
  return y;
}

static std::vector<float> random_vector() {
  return table<float>(N, [](size_t i) { return int(mix(i) % 7) - 3; });
}

CASE(spmv) {
  Library l;
  Dense dense = random_matrix(1);
  Csr a{HostCsr(dense)};
  Buffer<float> x(random_vector());
  // The analysis selects the adaptive kernel.
  for (rocsparse_mat_info info : {rocsparse_mat_info(), l.info}) {
    Buffer<float> y(N);
    if (info) SPARSE(rocsparse_scsrmv_analysis(l.handle, PLAIN, N, N, a.count, l.general, a.values.data, a.starts.data, a.columns.data, info));
    SPARSE(rocsparse_scsrmv(l.handle, PLAIN, N, N, a.count, &ONE, l.general, a.values.data, a.starts.data, a.columns.data, info, x.data, &ZERO, y.data));
    REQUIRE(y.read() == product(dense, random_vector()));
  }
}

CASE(spgemm) {
  Library l;
  Dense left = random_matrix(2), right = random_matrix(3), expected(N * N);
  for (int i = 0; i < N * N; ++i)
    for (int column = 0; left[i] != 0 && column < N; ++column) expected[i / N * N + column] += left[i] * right[i % N * N + column];
  Csr a{HostCsr(left)}, b{HostCsr(right)}, c(HostCsr(expected).values.size());
  size_t bytes;
  int count;
  SPARSE(rocsparse_scsrgemm_buffer_size(l.handle, PLAIN, PLAIN, N, N, N, &ONE, l.general, a.count, a.starts.data, a.columns.data, l.general, b.count,
                                        b.starts.data, b.columns.data, nullptr, nullptr, 0, nullptr, nullptr, l.info, &bytes));
  Buffer<char> scratch(bytes);
  SPARSE(rocsparse_csrgemm_nnz(l.handle, PLAIN, PLAIN, N, N, N, l.general, a.count, a.starts.data, a.columns.data, l.general, b.count, b.starts.data,
                               b.columns.data, nullptr, 0, nullptr, nullptr, l.general, c.starts.data, &count, l.info, scratch.data));
  REQUIRE(count == c.count);
  SPARSE(rocsparse_scsrgemm(l.handle, PLAIN, PLAIN, N, N, N, &ONE, l.general, a.count, a.values.data, a.starts.data, a.columns.data, l.general, b.count,
                            b.values.data, b.starts.data, b.columns.data, nullptr, nullptr, 0, nullptr, nullptr, nullptr, l.general, c.values.data,
                            c.starts.data, c.columns.data, l.info, scratch.data));
  c.require_equal(expected);
}

CASE(triangular_solve) {
  Library l;
  Dense lower = random_matrix(4);
  for (int i = 0; i < N * N; ++i)
    if (i % N >= i / N) lower[i] = i % N == i / N ? 2 : 0;
  Csr a{HostCsr(lower)};
  Buffer<float> b(product(lower, random_vector())), x(N);
  size_t bytes;
  SPARSE(rocsparse_set_mat_fill_mode(l.general, rocsparse_fill_mode_lower));
  SPARSE(rocsparse_scsrsv_buffer_size(l.handle, PLAIN, N, a.count, l.general, a.values.data, a.starts.data, a.columns.data, l.info, &bytes));
  Buffer<char> scratch(bytes);
  SPARSE(rocsparse_scsrsv_analysis(l.handle, PLAIN, N, a.count, l.general, a.values.data, a.starts.data, a.columns.data, l.info,
                                   rocsparse_analysis_policy_force, rocsparse_solve_policy_auto, scratch.data));
  SPARSE(rocsparse_scsrsv_solve(l.handle, PLAIN, N, a.count, &ONE, l.general, a.values.data, a.starts.data, a.columns.data, l.info, b.data, x.data,
                                rocsparse_solve_policy_auto, scratch.data));
  REQUIRE(x.read() == random_vector());
}

CASE(conversions) {
  Library l;
  Dense dense = random_matrix(5), transposed = table<float>(N * N, [&](size_t i) { return dense[i % N * N + i / N]; });
  HostCsr host(dense);
  Csr a(host), by_column(a.count);

  Buffer<int> rows(a.count), starts(N + 1);
  SPARSE(rocsparse_csr2coo(l.handle, a.starts.data, a.count, N, rows.data, FROM_ZERO));
  EACH(rows.read(), std::upper_bound(host.starts.begin(), host.starts.end(), i) - host.starts.begin() - 1);
  SPARSE(rocsparse_coo2csr(l.handle, rows.data, a.count, N, starts.data, FROM_ZERO));
  REQUIRE(starts.read() == host.starts);

  // The library's dense matrices are stored by column.
  Buffer<float> expanded(N * N);
  SPARSE(rocsparse_scsr2dense(l.handle, N, N, l.general, a.values.data, a.starts.data, a.columns.data, expanded.data, N));
  REQUIRE(expanded.read() == transposed);

  size_t bytes;
  SPARSE(rocsparse_csr2csc_buffer_size(l.handle, N, N, a.count, a.starts.data, a.columns.data, rocsparse_action_numeric, &bytes));
  Buffer<char> scratch(bytes);
  SPARSE(rocsparse_scsr2csc(l.handle, N, N, a.count, a.values.data, a.starts.data, a.columns.data, by_column.values.data, by_column.columns.data,
                            by_column.starts.data, rocsparse_action_numeric, FROM_ZERO, scratch.data));
  by_column.require_equal(transposed);
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
