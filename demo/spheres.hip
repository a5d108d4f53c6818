// An ordinary HIP program: it ray-traces a spiral of glossy spheres, checks the picture against
// the same code run on the host, and writes raw RGB bytes. Nothing in it is specific to Ironstone.
//
//     spheres WIDTH HEIGHT OUTPUT

#include <hip/hip_runtime.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define BOTH __host__ __device__ inline
#define CHECK(call)                                                             \
    if (hipError_t error = (call); error != hipSuccess) {                       \
        std::fprintf(stderr, "%s: %s\n", #call, hipGetErrorString(error));      \
        return 1;                                                               \
    }

constexpr int SPHERES = 48, SAMPLES = 24, BOUNCES = 3, TILE_X = 32, TILE_Y = 4;
constexpr float FAR = 1e9f, GOLDEN_ANGLE = 2.3999632f;

struct Vec {
    float x, y, z;
};
BOTH Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
BOTH Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
BOTH Vec operator*(Vec a, Vec b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
BOTH Vec operator*(Vec a, float s) { return {a.x * s, a.y * s, a.z * s}; }
BOTH float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
BOTH Vec unit(Vec a) { return a * (1 / sqrtf(dot(a, a))); }
BOTH Vec mix(Vec a, Vec b, float t) { return a + (b - a) * t; }
BOTH float fraction(float x) { return x - floorf(x); }

struct Sphere {
    Vec centre;
    float radius;
    Vec colour;
    float gloss;
};

struct Pixel {
    unsigned char r, g, b;
};

// The sphere that the ray meets before `distance`, or -1.
BOTH int nearest(const Sphere* scene, Vec origin, Vec ray, float& distance) {
    int hit = -1;
    for (int i = 0; i < SPHERES; i++) {
        Vec offset = scene[i].centre - origin;
        float along = dot(offset, ray);
        float inside = along * along - dot(offset, offset) + scene[i].radius * scene[i].radius;
        if (inside > 0) {
            float t = along - sqrtf(inside);
            if (t > 0 && t < distance) distance = t, hit = i;
        }
    }
    return hit;
}

BOTH Vec sky(Vec ray, Vec sun) {
    float height = fminf(1, fmaxf(0, ray.y) * 3);
    Vec dusk = mix({1.0f, 0.52f, 0.28f}, {0.10f, 0.22f, 0.52f}, sqrtf(height));
    return dusk + Vec{14, 11, 8} * expf(90 * (dot(ray, sun) - 1));
}

BOTH Vec trace(const Sphere* scene, Vec origin, Vec ray, Vec sun) {
    Vec light{0, 0, 0}, weight{1, 1, 1};
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float distance = ray.y < 0 ? -origin.y / ray.y : FAR;
        int hit = nearest(scene, origin, ray, distance);
        if (distance >= FAR) break;

        Vec point = origin + ray * distance, normal{0, 1, 0}, colour{0.035f, 0.04f, 0.055f};
        float gloss = 0.1f, shade = 1;
        if (hit >= 0) {
            normal = (point - scene[hit].centre) * (1 / scene[hit].radius);
            colour = scene[hit].colour, gloss = scene[hit].gloss;
            shade = 0.6f + 0.4f * normal.y;
        }
        origin = point + normal * 1e-3f;
        float clear = FAR, facing = dot(normal, sun);
        if (facing < 0 || nearest(scene, origin, sun, clear) >= 0) facing = 0;

        float grazing = 1 + dot(ray, normal), squared = grazing * grazing;
        float reflected = gloss + (1 - gloss) * squared * squared * grazing;
        Vec lit = Vec{2.4f, 1.95f, 1.5f} * facing + Vec{0.3f, 0.33f, 0.48f} * shade;
        light = light + weight * colour * lit * (1 - reflected);
        weight = weight * reflected;
        ray = unit(ray - normal * (2 * dot(ray, normal)));
    }
    return light + weight * sky(ray, sun);
}

BOTH unsigned char expose(float light) {
    return static_cast<unsigned char>(255.4f * powf(1 - expf(-1.5f * light), 1 / 1.9f));
}

// Each sample takes its own place in the pixel, on the lens and on the sun.
BOTH Pixel render(const Sphere* scene, int x, int y, int width, int height) {
    const Vec eye{0, 3.1f, -12.5f}, ahead{0, -0.18f, 0.9837f}, up{0, 0.9837f, 0.18f};
    Vec sum{0, 0, 0};
    for (int i = 0; i < SAMPLES; i++) {
        float spread = sqrtf((i + 0.5f) / SAMPLES);
        float a = spread * cosf(i * GOLDEN_ANGLE), b = spread * sinf(i * GOLDEN_ANGLE);
        float u = (x + fraction(i * 0.7548777f) - 0.5f * width) / height;
        float v = (0.5f * height - y - fraction(i * 0.5698403f)) / height;
        Vec focus = eye + (ahead + up * (0.56f * v) + Vec{0.56f * u, 0, 0}) * 10.5f;
        Vec lens = eye + Vec{a, b, 0} * 0.07f;
        Vec sun = unit({-0.75f + 0.07f * b, 0.6f + 0.07f * a, -0.35f});
        sum = sum + trace(scene, lens, unit(focus - lens), sun);
    }
    sum = sum * (1.0f / SAMPLES);
    return {expose(sum.x), expose(sum.y), expose(sum.z)};
}

__global__ void render_picture(const Sphere* spheres, Pixel* picture, int width, int height) {
    __shared__ Sphere scene[SPHERES];
    int thread = threadIdx.y * TILE_X + threadIdx.x;
    if (thread < SPHERES) scene[thread] = spheres[thread];
    __syncthreads();

    int x = blockIdx.x * TILE_X + threadIdx.x, y = blockIdx.y * TILE_Y + threadIdx.y;
    if (x < width && y < height) picture[y * width + x] = render(scene, x, y, width, height);
}

std::vector<Sphere> sunflower() {
    std::vector<Sphere> scene{{{0, 1.45f, 0}, 1.45f, {0.9f, 0.85f, 0.8f}, 0.9f}};
    for (int i = 1; i < SPHERES; i++) {
        float t = float(i) / SPHERES, angle = i * GOLDEN_ANGLE;
        float orbit = sqrtf(3.2f + 26 * t), radius = 0.56f - 0.3f * t;
        auto channel = [&](float phase) { return powf(0.52f + 0.48f * cosf(angle + phase), 2); };
        scene.push_back({{orbit * cosf(angle), radius, orbit * sinf(angle)}, radius,
                         {channel(1.9f), channel(3.7f), channel(5.6f)}, 0.05f});
    }
    return scene;
}

int main(int argc, char** argv) {
    int width = argc == 4 ? std::atoi(argv[1]) : 0, height = argc == 4 ? std::atoi(argv[2]) : 0;
    if (std::min(width, height) < 1 || std::max(width, height) > 16384) {
        std::fprintf(stderr, "usage: spheres WIDTH HEIGHT OUTPUT\n");
        return 2;
    }
    std::vector<Sphere> scene = sunflower();
    std::vector<Pixel> picture(width * height);
    size_t scene_bytes = SPHERES * sizeof(Sphere), picture_bytes = picture.size() * sizeof(Pixel);

    Sphere* device_scene;
    Pixel* device_picture;
    CHECK(hipMalloc(&device_scene, scene_bytes));
    CHECK(hipMalloc(&device_picture, picture_bytes));
    CHECK(hipMemcpy(device_scene, scene.data(), scene_bytes, hipMemcpyHostToDevice));

    // One tile first, so that the time below leaves out the loading of the kernel.
    dim3 tile(TILE_X, TILE_Y), tiles((width - 1) / TILE_X + 1, (height - 1) / TILE_Y + 1);
    render_picture<<<1, tile>>>(device_scene, device_picture, width, height);
    CHECK(hipGetLastError());
    CHECK(hipDeviceSynchronize());

    auto start = std::chrono::steady_clock::now();
    render_picture<<<tiles, tile>>>(device_scene, device_picture, width, height);
    CHECK(hipGetLastError());
    CHECK(hipDeviceSynchronize());
    std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::printf("Traced %d x %d pixels, %d samples each, in %.0f ms\n", width, height, SAMPLES, time.count());

    CHECK(hipMemcpy(picture.data(), device_picture, picture_bytes, hipMemcpyDeviceToHost));
    CHECK(hipFree(device_scene));
    CHECK(hipFree(device_picture));

    // Rounding sends a few samples to the other side of an edge, so a few pixels may differ.
    int checked = 0, agreed = 0;
    for (int i = 0; i < width * height; i += 13, checked++) {
        Pixel got = picture[i], want = render(scene.data(), i % width, i / width, width, height);
        agreed += std::max({std::abs(got.r - want.r), std::abs(got.g - want.g), std::abs(got.b - want.b)}) <= 1;
    }
    bool right = agreed >= checked - checked / 200;
    std::printf("%s: %d of %d sampled pixels are within one level of the host's\n", right ? "Right" : "WRONG", agreed, checked);
    if (!right) return 1;

    std::FILE* file = std::fopen(argv[3], "wb");
    if (!file || std::fwrite(picture.data(), 1, picture_bytes, file) != picture_bytes || std::fclose(file)) {
        std::perror(argv[3]);
        return 1;
    }
}
