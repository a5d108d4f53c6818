// Image instructions that OpenCL C has no way to ask for, on HIP's texture objects.

#define ID (blockIdx.x * blockDim.x + threadIdx.x)

typedef float Float2 __attribute__((ext_vector_type(2)));
typedef float Float4 __attribute__((ext_vector_type(4)));
typedef int Int4 __attribute__((ext_vector_type(4)));
typedef unsigned Descriptor __attribute__((ext_vector_type(8)));

extern "C" __global__ void levels(hipTextureObject_t texture, const float4 *places, float *out) {
    float4 at = places[ID];
    float step = exp2f(at.z) / 16;
    out[2 * ID] = tex2DLod<float>(texture, at.x, at.y, at.z);
    unsigned ADDRESS_SPACE_CONSTANT *image = (unsigned ADDRESS_SPACE_CONSTANT *)texture;
    out[2 * ID + 1] = __ockl_image_sample_grad_2D(image, image + 12, Float2{at.x, at.y},
                                                  Float2{step / 4, 0}, Float2{step, 0})[0];
}

// HIP's header counts components from 1, so this is green.
extern "C" __global__ void gather(hipTextureObject_t texture, const float4 *places, float4 *out) {
    out[ID] = tex2Dgather<float4>(texture, places[ID].x, places[ID].y, 2);
}

// The compiler loops over the textures that the wave's lanes have.
extern "C" __global__ void divergent(const hipTextureObject_t *textures, float *out) {
    out[ID] = tex2D<float>(textures[ID], ID % 5, 1);
}

#if defined(__GFX9__)
#define LINE ""
#else
#define LINE "dim:SQ_RSRC_IMG_1D"
#endif
#if defined(__GFX12__)
#define WAIT "s_wait_samplecnt 0\ns_wait_loadcnt 0"
#define UNNORMALISED ""
#else
#define WAIT "s_waitcnt vmcnt(0)"
#define UNNORMALISED " unorm"
#endif

extern "C" __global__ void histogram(const Descriptor *image, const unsigned *bins, Int4 *size) {
    Descriptor descriptor = *image;
    unsigned one = 1;
    Int4 result;
    asm volatile("image_get_resinfo %0, %1, %2 dmask:0xf " LINE "\n" WAIT
                 : "=&v"(result)
                 : "v"(0), "s"(descriptor));
    asm volatile("image_atomic_add %0, %1, %2 dmask:0x1 " LINE UNNORMALISED
                 :
                 : "v"(one), "v"(bins[ID]), "s"(descriptor));
    *size = result;
}
