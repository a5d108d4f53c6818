// The benchmark's kernels, in the part of OpenCL C that gpu.hpp also makes into HIP and CUDA.
// Each has a CASE of the same name in cases.cpp.

#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define __device__
#endif

#define GROUP 256
#define TILE 16

__kernel void empty() {}

__kernel void copy(__global const float4 *in, __global float4 *out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = in[i];
}

__kernel void saxpy(int n, float a, __global const float *x, __global float *y) {
    int i = get_global_id(0);
    if (i < n) y[i] = a * x[i] + y[i];
}

__kernel void transpose(__global const float *in, __global float *out, int n) {
    __local float tile[32][33];
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    for (int j = 0; j < 32; j += 8) tile[y + j][x] = in[(top + y + j) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = 0; j < 32; j += 8) out[(left + y + j) * n + top + x] = tile[x][y + j];
}

__kernel void sgemm_naive(int n, __global const float *a, __global const float *b, __global float *c) {
    int column = get_global_id(0), row = get_global_id(1);
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__kernel void sgemm_tiled(int n, __global const float *a, __global const float *b, __global float *c) {
    __local float tile_a[TILE][TILE];
    __local float tile_b[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int t = 0; t < n; t += TILE) {
        tile_a[y][x] = a[row * n + t + x];
        tile_b[y][x] = b[(t + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += tile_a[y][k] * tile_b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

// Each work-item holds 4 by 4 results in registers.
__kernel void dgemm(int n, __global const double *a, __global const double *b, __global double *c) {
    __local double tile_a[4 * TILE][TILE];
    __local double tile_b[TILE][4 * TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * 4 * TILE, top = get_group_id(1) * 4 * TILE;
    double sum[4][4] = {{0}};
    for (int t = 0; t < n; t += TILE) {
        for (int i = 0; i < 4; i++) {
            tile_a[y + i * TILE][x] = a[(top + y + i * TILE) * n + t + x];
            tile_b[y][x + i * TILE] = b[(t + y) * n + left + x + i * TILE];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sum[i][j] += tile_a[y + i * TILE][k] * tile_b[k][x + j * TILE];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) c[(top + y + i * TILE) * n + left + x + j * TILE] = sum[i][j];
}

__kernel void stencil_2d(__global const float *in, __global float *out, int n) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
        out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

__kernel void stencil_3d(__global const float *in, __global float *out, int n) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2), i = (z * n + y) * n + x;
    if (x > 0 && y > 0 && z > 0 && x < n - 1 && y < n - 1 && z < n - 1)
        out[i] = 0.4f * in[i] +
                 0.1f * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - n * n] + in[i + n * n]);
}

// One sum for each workgroup.
__kernel void reduction(__global const float *in, __global float *sums, int n) {
    __local float partial[GROUP];
    int t = get_local_id(0);
    float sum = 0;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) sum += in[i];
    partial[t] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = get_local_size(0) / 2; step > 0; step /= 2) {
        if (t < step) partial[t] += partial[t + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) sums[get_group_id(0)] = partial[0];
}

// An inclusive prefix sum within each workgroup.
__kernel void scan(__global const unsigned *in, __global unsigned *out) {
    __local unsigned sums[GROUP];
    int t = get_local_id(0);
    sums[t] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = 1; step < GROUP; step *= 2) {
        unsigned before = t >= step ? sums[t - step] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[t] += before;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[get_global_id(0)] = sums[t];
}

__kernel void histogram(__global const unsigned *in, __global unsigned *bins, int n) {
    __local unsigned counts[GROUP];
    int t = get_local_id(0);
    counts[t] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_add(&counts[in[i] % GROUP], 1u);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&bins[t], counts[t]);
}

// Compressed sparse rows, one for each work-item.
__kernel void spmv(int rows, __global const int *starts, __global const int *columns,
                   __global const float *values, __global const float *x, __global float *y) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int i = starts[row]; i < starts[row + 1]; i++) sum += values[i] * x[columns[i]];
    y[row] = sum;
}

__kernel void nbody(__global const float4 *bodies, __global float *accelerations, int n) {
    __local float4 tile[GROUP];
    int i = get_global_id(0), t = get_local_id(0);
    float4 me = bodies[i];
    float ax = 0, ay = 0, az = 0;
    for (int first = 0; first < n; first += GROUP) {
        tile[t] = bodies[first + t];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < GROUP; j++) {
            float dx = tile[j].x - me.x, dy = tile[j].y - me.y, dz = tile[j].z - me.z;
            float inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
            float pull = tile[j].w * inverse * inverse * inverse;
            ax += dx * pull;
            ay += dy * pull;
            az += dz * pull;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    accelerations[i] = ax / n;
    accelerations[n + i] = ay / n;
    accelerations[2 * n + i] = az / n;
}

// Abramowitz and Stegun, formula 26.2.17.
__device__ float normal_cdf(float d) {
    float k = 1 / (1 + 0.2316419f * fabs(d));
    float series = k * (0.31938153f + k * (-0.356563782f + k * (1.781477937f + k * (-1.821255978f + k * 1.330274429f))));
    float tail = 0.39894228f * exp(-0.5f * d * d) * series;
    return d > 0 ? 1 - tail : tail;
}

__kernel void black_scholes(int n, float rate, float volatility, __global const float *price,
                            __global const float *strike, __global const float *years, __global float *call) {
    int i = get_global_id(0);
    if (i >= n) return;
    float spread = volatility * sqrt(years[i]);
    float d = (log(price[i] / strike[i]) + rate * years[i]) / spread + 0.5f * spread;
    call[i] = price[i] * normal_cdf(d) - strike[i] * exp(-rate * years[i]) * normal_cdf(d - spread);
}

__kernel void mandelbrot(int n, float left, float top, float step, int limit, __global int *rounds) {
    int column = get_global_id(0), row = get_global_id(1);
    if (column >= n || row >= n) return;
    float cx = left + column * step, cy = top + row * step, x = 0, y = 0;
    int i = 0;
    while (i < limit && x * x + y * y <= 4.0f) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
        i++;
    }
    rounds[row * n + column] = i;
}

// Sorts each workgroup's keys.
__kernel void bitonic_sort(__global const unsigned *in, __global unsigned *out) {
    __local unsigned keys[GROUP];
    unsigned t = get_local_id(0);
    keys[t] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (unsigned run = 2; run <= GROUP; run *= 2)
        for (unsigned distance = run / 2; distance > 0; distance /= 2) {
            unsigned other = t ^ distance;
            if (other > t) {
                unsigned low = keys[t], high = keys[other];
                if ((low > high) == ((t & run) == 0)) {
                    keys[t] = high;
                    keys[other] = low;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    out[get_global_id(0)] = keys[t];
}

// Mixes each key with ChaCha's quarter round.
__kernel void hash(__global const unsigned *keys, __global unsigned *out, int rounds) {
    unsigned i = get_global_id(0), a = keys[i], b = i, c = 0x61707865, d = 0x3320646e;
    for (int r = 0; r < rounds; r++) {
        a += b, d ^= a, d = d << 16 | d >> 16;
        c += d, b ^= c, b = b << 12 | b >> 20;
        a += b, d ^= a, d = d << 8 | d >> 24;
        c += d, b ^= c, b = b << 7 | b >> 25;
    }
    out[i] = a ^ b ^ c ^ d;
}

// One row for each workgroup.
__kernel void softmax(__global const float *in, __global float *out, int width) {
    __local float partial[GROUP];
    int t = get_local_id(0), row = get_group_id(0) * width;
    float largest = -INFINITY, sum = 0;
    for (int i = t; i < width; i += GROUP) largest = fmax(largest, in[row + i]);
    partial[t] = largest;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = GROUP / 2; step > 0; step /= 2) {
        if (t < step) partial[t] = fmax(partial[t], partial[t + step]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    largest = partial[0];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = t; i < width; i += GROUP) sum += exp(in[row + i] - largest);
    partial[t] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = GROUP / 2; step > 0; step /= 2) {
        if (t < step) partial[t] += partial[t + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    float scale = 1 / partial[0];
    for (int i = t; i < width; i += GROUP) out[row + i] = exp(in[row + i] - largest) * scale;
}

// On a GPU, the peer's rates for the kernels below are the limits that floors are reckoned from.

__kernel void limit_read(__global const float4 *in, __global float *out) {
    float4 a = in[get_global_id(0)], b = in[get_global_id(0) + get_global_size(0)];
    if (a.x + a.y + a.z + a.w + b.x + b.y + b.z + b.w > 8) *out = 1;
}

__kernel void limit_update(__global const float4 *in, __global float4 *out) {
    float4 a = in[get_global_id(0)], b = out[get_global_id(0)];
    b.x += a.x, b.y += a.y, b.z += a.z, b.w += a.w;
    out[get_global_id(0)] = b;
}

#define MULTIPLY_AND_ADD(name, type)                                                       \
    __kernel void name(__global type *out, type factor) {                                  \
        type a = get_local_id(0), b = a + 1, c = a + 2, d = a + 3;                         \
        _Pragma("unroll 32") for (int i = 0; i < 1024; i++) {                              \
            a = a * factor + factor, b = b * factor + factor;                              \
            c = c * factor + factor, d = d * factor + factor;                              \
        }                                                                                  \
        out[get_global_id(0)] = a + b + c + d;                                             \
    }
MULTIPLY_AND_ADD(limit_f32, float)
MULTIPLY_AND_ADD(limit_f64, double)
