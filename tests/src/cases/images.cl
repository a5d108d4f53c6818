#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable

#define ID get_global_id(0)

// The descriptor alone decides how texels are converted, so one kernel serves every format.
#define ACCESS(name, type, at)                                                                     \
    kernel void load_##name(read_only type image, global const int4 *places, global uint4 *out) {  \
        out[ID] = read_imageui(image, places[ID].at);                                              \
    }                                                                                              \
    kernel void store_##name(write_only type image, global const int4 *places,                     \
                             global const uint4 *in) {                                             \
        write_imageui(image, places[ID].at, in[ID]);                                               \
    }

#define SAMPLE(name, type, at)                                                                     \
    ACCESS(name, type, at)                                                                         \
    kernel void sample_##name(read_only type image, sampler_t sampler,                             \
                              global const float4 *places, global float4 *out) {                   \
        out[ID] = read_imagef(image, sampler, places[ID].at);                                      \
    }

ACCESS(Buffer, image1d_buffer_t, x)
SAMPLE(Line, image1d_t, x)
SAMPLE(Plane, image2d_t, xy)
SAMPLE(Volume, image3d_t, xyzw)
SAMPLE(LineArray, image1d_array_t, xz)
SAMPLE(PlaneArray, image2d_array_t, xyzw)

constant sampler_t edge = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
constant sampler_t border = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR;

kernel void literal_samplers(read_only image2d_t image, global const float4 *places,
                             global float4 *out) {
    const sampler_t mirror = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_MIRRORED_REPEAT |
                             CLK_FILTER_NEAREST;
    float2 at = places[ID].xy;
    out[3 * ID] = read_imagef(image, edge, at);
    out[3 * ID + 1] = read_imagef(image, border, at);
    out[3 * ID + 2] = read_imagef(image, mirror, at / convert_float2(get_image_dim(image)));
}

// Coordinates of 16 bits, and components of 16 bits, are packed two to a register.
kernel void halves(read_only image2d_t in, write_only image2d_t out,
                   read_only image1d_buffer_t line, write_only image1d_buffer_t line_out,
                   global const ushort2 *places) {
    int2 at = convert_int2(places[ID]);
    write_imageh(out, at, read_imageh(in, at).wzyx);
    write_imageh(line_out, ID, read_imageh(line, (int)ID).wzyx);
}

kernel void queries(read_only image3d_t volume, read_only image2d_array_t layers,
                    read_only image1d_buffer_t line, global int *out) {
    vstore4(get_image_dim(volume), 0, out);
    vstore2(get_image_dim(layers), 2, out);
    out[6] = get_image_array_size(layers);
    out[7] = get_image_width(line);
    out[8] = get_image_channel_order(volume) == CLK_BGRA;
    out[9] = get_image_channel_data_type(volume) == CLK_SNORM_INT8;
}
