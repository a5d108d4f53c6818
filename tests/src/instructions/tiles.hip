// Products of tiles that go through shared memory, as in a library's GEMM. Each wave has TILES square
// tiles side by side, and waves beyond the rows repeat the others. A is stored a term at a time, and B a column at a time.
// The build defines WAVE, the size of a wave.
constexpr int THREADS = 256, TERMS = 32, ROUNDS = 3, ROWS = 64, COLUMNS = 256;

template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

#if WAVE == 32
#define WMMA(suffix) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32##suffix
#else
#define WMMA(suffix) __builtin_amdgcn_wmma_f32_16x16x16_f16_w64##suffix
#endif

#if defined(__GFX11__)
constexpr int SIDE = 16, DEPTH = 16, HELD = 16;
#define PRODUCT(a, b, c) WMMA()(a, b, c)
__device__ int first_term(int) { return 0; }
__device__ int row_of(int lane, int sum) { return WAVE / 16 * sum + lane / 16; }
#elif defined(__GFX12__)
constexpr int SIDE = 16, DEPTH = 16, HELD = 256 / WAVE;
#define PRODUCT(a, b, c) WMMA(_gfx12)(a, b, c)
__device__ int first_term(int lane) { return lane / 16 * HELD; }
__device__ int row_of(int lane, int sum) { return lane / 16 % 2 * 8 + lane / 32 * 4 + sum; }
#else
constexpr int SIDE = 32, DEPTH = 8, HELD = 4;
#define PRODUCT(a, b, c) __builtin_amdgcn_mfma_f32_32x32x8f16(a, b, c, 0, 0, 0)
__device__ int first_term(int lane) { return lane / 32 * 4; }
__device__ int row_of(int lane, int sum) { return sum / 4 * 8 + lane / 32 * 4 + sum % 4; }
#endif

constexpr int SUMS = SIDE * SIDE / WAVE;
using Sums = Vector<float, SUMS>;

// With SCALES, each round's product is scaled by row and by column, as one of quantised weights is.
template <int TILES, bool SCALES>
__device__ void multiply(const int *a, const int *b, const int *scales, float *c) {
    __shared__ _Float16 a_tile[TERMS][ROWS], b_tile[TILES * SIDE][TERMS + 8];
    __shared__ float row_scales[ROWS], column_scales[TILES * SIDE];
    const int lane = threadIdx.x % WAVE, first_row = threadIdx.x / WAVE * SIDE % ROWS, first_column = blockIdx.x * TILES * SIDE;
    if (first_column >= COLUMNS) return;
    Sums sums[TILES] = {};
#pragma nounroll
    for (int round = 0; round < ROUNDS; round++) {
        for (int at = threadIdx.x; at < TERMS * ROWS; at += THREADS) a_tile[at / ROWS][at % ROWS] = a[round * TERMS * ROWS + at];
        for (int at = threadIdx.x; at < TERMS * TILES * SIDE; at += THREADS)
            b_tile[at / TERMS][at % TERMS] = b[(round * TERMS + at % TERMS) * COLUMNS + first_column + at / TERMS];
        for (int at = threadIdx.x; at < ROWS; at += THREADS) row_scales[at] = scales[round + at];
        for (int at = threadIdx.x; at < TILES * SIDE; at += THREADS) column_scales[at] = scales[round + first_column + at];
        __syncthreads();
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            Sums product = SCALES ? Sums{} : sums[tile];
#pragma unroll
            for (int start = 0; start < TERMS; start += DEPTH) {
                Vector<_Float16, HELD> row, column;
#pragma unroll
                for (int k = 0; k < HELD; k++) {
                    row[k] = a_tile[start + first_term(lane) + k][first_row + lane % SIDE];
                    column[k] = b_tile[tile * SIDE + lane % SIDE][start + first_term(lane) + k];
                }
                product = PRODUCT(row, column, product);
            }
#pragma unroll
            for (int sum = 0; sum < SUMS; sum++) {
                float scale = row_scales[first_row + row_of(lane, sum)];
                sums[tile][sum] = SCALES ? sums[tile][sum] + product[sum] * scale * column_scales[tile * SIDE + lane % SIDE] : product[sum];
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int tile = 0; tile < TILES; tile++)
#pragma unroll
        for (int sum = 0; sum < SUMS; sum++) {
            // The first tile goes out by way of the lanes that mirror its own.
            const int owner = tile == 0 ? lane ^ 31 : lane;
            c[(first_row + row_of(owner, sum)) * COLUMNS + first_column + tile * SIDE + owner % SIDE] =
                tile == 0 ? __shfl(sums[tile][sum], owner) : sums[tile][sum];
        }
}

#define KERNEL(name, ...)                                                                                          \
    extern "C" __global__ __launch_bounds__(THREADS) void name(const int *a, const int *b, const int *scales, float *c) { \
        multiply<__VA_ARGS__>(a, b, scales, c);                                                                    \
    }
KERNEL(few_sums, 2, false)
KERNEL(many_sums, 8, false)
KERNEL(scaled_sums, 2, true)
