// Arrays, textures and surfaces. With `--cuda-device-only` it is also the module that one case loads.
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
#include "check.h"

using Floats = std::vector<float>;

static const hipChannelFormatDesc FLOAT = {32, 0, 0, 0, hipChannelFormatKindFloat};

static Floats ramp(size_t count, float first = 0) {
  return table<float>(count, [=](unsigned i) { return first + i; });
}

static hipMemcpy3DParms box(hipArray_t array, Floats &host, hipExtent extent, bool to_array) {
  hipMemcpy3DParms copy = {};
  (to_array ? copy.dstArray : copy.srcArray) = array;
  (to_array ? copy.srcPtr : copy.dstPtr) =
      make_hipPitchedPtr(host.data(), extent.width * 4, extent.width, extent.height);
  copy.extent = extent;
  copy.kind = to_array ? hipMemcpyHostToDevice : hipMemcpyDeviceToHost;
  return copy;
}

// An array of floats, each of which starts as its own index.
struct Array {
  hipArray_t handle = nullptr;
  hipExtent extent;

  Array(size_t width, size_t height = 0, size_t depth = 0, unsigned flags = 0)
      : extent{width, height ? height : 1, depth ? depth : 1} {
    HIP(hipMalloc3DArray(&handle, &FLOAT, {width, height, depth}, flags));
    Floats values = ramp(count());
    hipMemcpy3DParms copy = box(handle, values, extent, true);
    HIP(hipMemcpy3D(&copy));
  }
  Array(const Array &) = delete;
  ~Array() { (void)hipFreeArray(handle); }

  size_t count() const { return extent.width * extent.height * extent.depth; }
  Floats read() const {
    Floats values(count());
    hipMemcpy3DParms copy = box(handle, values, extent, false);
    HIP(hipMemcpy3D(&copy));
    return values;
  }
  hipResourceDesc resource() const {
    hipResourceDesc resource = {};
    resource.res.array.array = handle;
    return resource;
  }
};

struct Texture {
  hipTextureObject_t handle = nullptr;

  Texture(hipResourceDesc resource, hipTextureDesc sampling, hipResourceViewDesc *view = nullptr) {
    HIP(hipCreateTextureObject(&handle, &resource, &sampling, view));
  }
  Texture(const Texture &) = delete;
  ~Texture() { (void)hipDestroyTextureObject(handle); }
};

static hipTextureDesc sampling(hipTextureAddressMode mode = hipAddressModeClamp,
                               hipTextureFilterMode filter = hipFilterModePoint,
                               bool normalized = false) {
  hipTextureDesc sampling = {};
  for (auto &axis : sampling.addressMode) axis = mode;
  sampling.filterMode = filter;
  sampling.normalizedCoords = normalized;
  return sampling;
}

enum Fetch { Element, Line, Plane, Volume, LineLayer, PlaneLayer, Level, Cube };

template <Fetch how> __global__ void fetch(hipTextureObject_t texture, const float3 *at, float *out) {
  float3 p = at[threadIdx.x];
  float &result = out[threadIdx.x];
  if constexpr (how == Element) result = tex1Dfetch<float>(texture, int(p.x));
  if constexpr (how == Line) result = tex1D<float>(texture, p.x);
  if constexpr (how == Plane) result = tex2D<float>(texture, p.x, p.y);
  if constexpr (how == Volume) result = tex3D<float>(texture, p.x, p.y, p.z);
  if constexpr (how == LineLayer) result = tex1DLayered<float>(texture, p.x, int(p.y));
  if constexpr (how == PlaneLayer) result = tex2DLayered<float>(texture, p.x, p.y, int(p.z));
  if constexpr (how == Level) result = tex2DLod<float>(texture, p.x, p.y, p.z);
  if constexpr (how == Cube) result = texCubemap<float>(texture, p.x, p.y, p.z);
}

template <Fetch how> static Floats at(hipTextureObject_t texture, std::vector<float3> places) {
  size_t count = places.size();
  places.resize(32);
  Buffer<float3> in(places);
  Buffer<float> out(32);
  LAUNCH(fetch<how><<<1, 32>>>(texture, in.data, out.data));
  Floats values = out.read();
  values.resize(count);
  return values;
}

#define VALUES(actual, ...) EACH(actual, (Floats{__VA_ARGS__}.at(i)))

CASE(limits) {
  hipDeviceProp_t properties;
  HIP(hipGetDeviceProperties(&properties, 0));
  int images = 0, width = 0;
  HIP(hipDeviceGetAttribute(&images, hipDeviceAttributeImageSupport, 0));
  HIP(hipDeviceGetAttribute(&width, hipDeviceAttributeMaxTexture2DWidth, 0));
  REQUIRE(images == 1 && width == properties.maxTexture2D[0] && properties.maxTexture3D[2] >= 2048);
  hipArray_t array;
  HIP(hipMallocArray(&array, &FLOAT, width, 1));
  HIP(hipFreeArray(array));
  EXPECT(hipErrorInvalidValue, hipMallocArray(&array, &FLOAT, width + 1, 1));
}

CASE(array_queries) {
  hipArray_t plane, volume;
  HIP_ARRAY_DESCRIPTOR flat = {5, 3, HIP_AD_FORMAT_SIGNED_INT16, 2};
  HIP(hipArrayCreate(&plane, &flat));
  hipChannelFormatDesc channels;
  HIP(hipGetChannelDesc(&channels, plane));
  REQUIRE(channels.y == 16 && channels.z == 0 && channels.f == hipChannelFormatKindSigned);
  HIP_ARRAY3D_DESCRIPTOR deep = {4, 3, 2, HIP_AD_FORMAT_HALF, 4, hipArraySurfaceLoadStore};
  HIP(hipArray3DCreate(&volume, &deep));
#if HIP_VERSION_MAJOR >= 6
  flat = {}, deep = {};
  HIP(hipArrayGetDescriptor(&flat, plane));
  REQUIRE(flat.Width == 5 && flat.Height == 3 && flat.NumChannels == 2);
  HIP(hipArray3DGetDescriptor(&deep, volume));
  REQUIRE(deep.Depth == 2 && deep.Format == HIP_AD_FORMAT_HALF);
  hipExtent extent;
  unsigned flags;
  HIP(hipArrayGetInfo(&channels, &extent, &flags, volume));
  REQUIRE(channels.w == 16 && extent.height == 3 && flags == hipArraySurfaceLoadStore);
#else
  REQUIRE(volume->depth == 2 && volume->Format == HIP_AD_FORMAT_HALF && plane->NumChannels == 2);
#endif
  HIP(hipArrayDestroy(plane));
  HIP(hipFreeArray(volume));
}

CASE(bad_arrays) {
  hipArray_t array;
  hipChannelFormatDesc three = hipCreateChannelDesc(8, 8, 8, 0, hipChannelFormatKindUnsigned);
  EXPECT(hipErrorInvalidValue, hipMallocArray(&array, &three, 4, 4));
  EXPECT(hipErrorInvalidValue, hipMallocArray(&array, &FLOAT, 0, 4));
  EXPECT(hipErrorInvalidValue, hipFreeArray(nullptr));
  HIP(hipMallocArray(&array, &FLOAT, 4, 4));
  unsigned type;
  HIP(hipPointerGetAttribute(&type, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, array));
  REQUIRE(type == hipMemoryTypeArray);
  Floats host(64);
  auto kind = hipMemcpyHostToDevice;
  EXPECT(hipErrorInvalidValue, hipMemcpy2DToArray(array, 4, 0, host.data(), 16, 16, 4, kind));
  EXPECT(hipErrorInvalidValue, hipMemcpy2DToArray(array, 0, 1, host.data(), 16, 16, 4, kind));
  EXPECT(hipErrorInvalidPitchValue, hipMemcpy2DToArray(array, 0, 0, host.data(), 12, 16, 4, kind));
  EXPECT(hipErrorInvalidHandle, hipMemcpy2DToArray(nullptr, 0, 0, host.data(), 16, 16, 4, kind));
  HIP(hipFreeArray(array));
  EXPECT(hipErrorContextIsDestroyed, hipFreeArray(array));
  (void)hipGetLastError();
}

CASE(copies_of_rows) {
  Array array(5, 4);
  Floats patch = ramp(6, 100), back(8, -1);
  HIP(hipMemcpy2DToArray(array.handle, 4, 1, patch.data(), 12, 8, 2, hipMemcpyHostToDevice));
  HIP(hipMemcpy2DFromArray(back.data(), 16, array.handle, 0, 1, 12, 2, hipMemcpyDeviceToHost));
  VALUES(back, 5, 100, 101, -1, 10, 103, 104, -1);

  hipStream_t stream;
  HIP(hipStreamCreate(&stream));
  Buffer<float> device(4);
  auto kind = hipMemcpyDeviceToDevice;
  HIP(hipMemcpy2DFromArrayAsync(device.data, 16, array.handle, 4, 3, 16, 1, kind, stream));
  HIP(hipMemcpy2DToArrayAsync(array.handle, 0, 0, device.data, 16, 16, 1, kind, stream));
  HIP(hipStreamSynchronize(stream));
  HIP(hipStreamDestroy(stream));

  hip_Memcpy2D copy = {};
  copy.srcMemoryType = hipMemoryTypeArray, copy.srcArray = array.handle, copy.srcXInBytes = 4;
  copy.dstMemoryType = hipMemoryTypeHost, copy.dstHost = back.data(), copy.dstPitch = 16;
  copy.WidthInBytes = 16, copy.Height = 2;
  HIP(hipMemcpyParam2D(&copy));
  VALUES(back, 17, 18, 19, 4, 100, 101, 8, 9);
}

CASE(copies_of_whole_arrays) {
  Array array(5, 4);
  Floats values = ramp(20, 50), back(20);
  HIP(hipMemcpyToArray(array.handle, 0, 0, values.data(), 80, hipMemcpyHostToDevice));
  HIP(hipMemcpyFromArray(back.data(), array.handle, 0, 0, 80, hipMemcpyDeviceToHost));
  EACH(back, 50 + i);
}

// Part of an array is a rectangle, whose width and height shrink in proportion to the size.
CASE(a_linear_copy_is_a_rectangle) {
  Array array(4, 4);
  Floats values = ramp(8, 100), back(8, -1);
  HIP(hipMemcpyToArray(array.handle, 4, 1, values.data(), 32, hipMemcpyHostToDevice));
  VALUES(array.read(), 0, 1, 2, 3, 4, 100, 101, 7, 8, 102, 103, 11, 12, 13, 14, 15);
  HIP(hipMemcpyFromArray(back.data(), array.handle, 8, 2, 32, hipMemcpyDeviceToHost));
  VALUES(back, 103, 11, 14, 15, -1, -1, -1, -1);
  EXPECT(hipErrorInvalidValue,
         hipMemcpyToArray(array.handle, 12, 3, values.data(), 32, hipMemcpyHostToDevice));
  (void)hipGetLastError();
}

CASE(copies_of_lines) {
  Array line(8);
  Floats two = {70, 71}, back(4);
  HIP(hipMemcpyHtoA(line.handle, 4, two.data(), 8));
  HIP(hipMemcpyAtoH(back.data(), line.handle, 0, 16));
  VALUES(back, 0, 70, 71, 3);
#if HIP_VERSION >= 60200000
  Array other(8);
  Buffer<float> device(2);
  HIP(hipMemcpyAtoD(device.data, line.handle, 24, 8));
  HIP(hipMemcpyDtoA(other.handle, 0, device.data, 8));
  HIP(hipMemcpyAtoA(other.handle, 8, line.handle, 4, 4));
  HIP(hipMemcpy2DArrayToArray(other.handle, 12, 0, line.handle, 20, 0, 4, 1, hipMemcpyDefault));
  HIP(hipMemcpyHtoAAsync(other.handle, 24, two.data(), 8, nullptr));
  HIP(hipMemcpyAtoHAsync(back.data(), other.handle, 16, 16, nullptr));
  HIP(hipStreamSynchronize(nullptr));
  VALUES(back, 4, 5, 70, 71);
  VALUES(other.read(), 6, 7, 70, 5, 4, 5, 70, 71);
#endif
}

CASE(copies_of_boxes) {
  Array from(4, 3, 2), to(2, 2, 2);
  hipMemcpy3DParms copy = {};
  copy.srcArray = from.handle, copy.srcPos = {1, 1, 0}, copy.dstArray = to.handle;
  copy.extent = {2, 2, 2}, copy.kind = hipMemcpyDeviceToDevice;
  HIP(hipMemcpy3D(&copy));
  VALUES(to.read(), 5, 6, 9, 10, 17, 18, 21, 22);

  Floats back(2);
  HIP_MEMCPY3D driver = {};
  driver.srcMemoryType = hipMemoryTypeArray, driver.srcArray = from.handle;
  driver.srcXInBytes = 8, driver.srcY = 2, driver.srcZ = 1;
  driver.dstMemoryType = hipMemoryTypeHost, driver.dstHost = back.data();
  driver.dstPitch = driver.WidthInBytes = 8;
  driver.dstHeight = driver.Height = driver.Depth = 1;
  HIP(hipDrvMemcpy3D(&driver));
  VALUES(back, 22, 23);
}

CASE(addressing_and_filters) {
  Array line(4);
  std::vector<float3> places = {{-0.375, 0, 0}, {0.375, 0, 0}, {1.125, 0, 0}};
  auto in = [&](hipTextureAddressMode mode) {
    return at<Line>(Texture(line.resource(), sampling(mode, hipFilterModePoint, true)).handle, places);
  };
  VALUES(in(hipAddressModeWrap), 2, 1, 0);
  VALUES(in(hipAddressModeClamp), 0, 1, 3);
  VALUES(in(hipAddressModeBorder), 0, 1, 0);
  Texture linear(line.resource(), sampling(hipAddressModeBorder, hipFilterModeLinear));
  VALUES(at<Line>(linear.handle, {{1.5, 0, 0}, {1.75, 0, 0}, {4, 0, 0}}), 1, 1.25, 1.5);
}

CASE(every_axis_has_the_first_ones_mode) {
  Array plane(4, 4);
  hipTextureDesc modes = sampling(hipAddressModeWrap, hipFilterModePoint, true);
  modes.addressMode[1] = hipAddressModeMirror;
  VALUES(at<Plane>(Texture(plane.resource(), modes).handle, {{1.375, 1.125, 0}}), 1);
}

CASE(a_view_only_sets_the_format) {
  Array planes(4, 3, 2, hipArrayLayered);
  hipResourceViewDesc view = {hipResViewFormatFloat1, 4, 3, 2, 0, 0, 1, 1};
  VALUES(at<PlaneLayer>(Texture(planes.resource(), sampling(), &view).handle, {{1, 0, 0}}), 1);
}

CASE(geometries) {
  Array plane(4, 3), volume(4, 3, 2), planes(4, 3, 2, hipArrayLayered), lines(4, 0, 3, hipArrayLayered);
  hipTextureDesc linear = sampling(hipAddressModeClamp, hipFilterModeLinear);
  VALUES(at<Plane>(Texture(plane.resource(), linear).handle, {{2, 1, 0}, {9, 9, 0}}), 3.5, 11);
  VALUES(at<Volume>(Texture(volume.resource(), linear).handle, {{2, 1, 1}}), 9.5);
  VALUES(at<PlaneLayer>(Texture(planes.resource(), linear).handle, {{2, 1, 1}}), 15.5);
  VALUES(at<LineLayer>(Texture(lines.resource(), linear).handle, {{2, 2, 0}}), 9.5);
}

CASE(six_layers_are_the_faces_of_a_cube) {
  Array faces(2, 2, 6, hipArrayLayered);
  Texture cube(faces.resource(), sampling());
  VALUES(at<Cube>(cube.handle, {{2, 1, 1}, {1, 2, 1}, {-1, -1, 2}}), 0, 11, 18);
}

CASE(textures_over_memory) {
  Buffer<float> memory(ramp(256));
  hipResourceDesc resource = {};
  resource.resType = hipResourceTypeLinear;
  resource.res.linear = {memory.data, FLOAT, 400};
  Texture elements(resource, sampling());
  VALUES(at<Element>(elements.handle, {{7, 0, 0}, {99, 0, 0}, {100, 0, 0}, {-1, 0, 0}}), 7, 99, 0, 0);
  resource.resType = hipResourceTypePitch2D;
  resource.res.pitch2D = {memory.data, FLOAT, 5, 4, 256};
  VALUES(at<Plane>(Texture(resource, sampling()).handle, {{2, 3, 0}, {9, 1, 0}}), 194, 68);

  hipTextureObject_t texture;
  hipTextureDesc plain = sampling();
  resource.res.pitch2D.devPtr = memory.data + 1;
  EXPECT(hipErrorInvalidValue, hipCreateTextureObject(&texture, &resource, &plain, nullptr));
  (void)hipGetLastError();
}

CASE(read_modes_and_views) {
  hipArray_t array;
  hipChannelFormatDesc bytes = hipCreateChannelDesc(8, 8, 8, 8, hipChannelFormatKindUnsigned);
  HIP(hipMallocArray(&array, &bytes, 2));
  float one_and_a_half[2] = {1.5, 0};
  uchar4 texel = {51, 0, 0, 0};
  HIP(hipMemcpyHtoA(array, 0, one_and_a_half, 8));
  HIP(hipMemcpyHtoA(array, 4, &texel, 4));
  hipResourceDesc resource = {};
  resource.res.array.array = array;
  hipTextureDesc fractions = sampling();
  fractions.readMode = hipReadModeNormalizedFloat;
  VALUES(at<Line>(Texture(resource, fractions).handle, {{1, 0, 0}}), 0.2f);
  fractions.sRGB = 1;
  REQUIRE(std::abs(at<Line>(Texture(resource, fractions).handle, {{1, 0, 0}})[0] - 0.0331) < 1e-4);
  {
    hipResourceViewDesc view = {hipResViewFormatFloat1, 2};
    Texture floats(resource, sampling(hipAddressModeBorder), &view);
    VALUES(at<Line>(floats.handle, {{0, 0, 0}}), 1.5);
    resource = {}, view = {};
    HIP(hipGetTextureObjectResourceDesc(&resource, floats.handle));
    HIP(hipGetTextureObjectResourceViewDesc(&view, floats.handle));
    HIP(hipGetTextureObjectTextureDesc(&fractions, floats.handle));
    REQUIRE(resource.res.array.array == array && view.format == hipResViewFormatFloat1);
    REQUIRE(fractions.addressMode[1] == hipAddressModeBorder && !fractions.sRGB);
  }
  HIP(hipFreeArray(array));
}

CASE(driver_texture_objects) {
  Buffer<float> memory(ramp(128));
  HIP_RESOURCE_DESC resource = {HIP_RESOURCE_TYPE_PITCH2D};
  resource.res.pitch2D = {memory.data, HIP_AD_FORMAT_FLOAT, 1, 8, 2, 256};
  HIP_TEXTURE_DESC modes = {};
  modes.flags = HIP_TRSF_NORMALIZED_COORDINATES;
  hipTextureObject_t texture;
  HIP(hipTexObjectCreate(&texture, &resource, &modes, nullptr));
  VALUES(at<Plane>(texture, {{1.3, 0.7, 0}}), 66);
  resource = {}, modes = {};
  HIP_RESOURCE_VIEW_DESC view = {HIP_RES_VIEW_FORMAT_UINT_1X8};
  HIP(hipTexObjectGetResourceDesc(&resource, texture));
  HIP(hipTexObjectGetTextureDesc(&modes, texture));
  HIP(hipTexObjectGetResourceViewDesc(&view, texture));
  REQUIRE(resource.res.pitch2D.pitchInBytes == 256 && resource.res.pitch2D.numChannels == 1);
  REQUIRE(modes.flags == HIP_TRSF_NORMALIZED_COORDINATES && view.format == 0);
  HIP(hipTexObjectDestroy(texture));
}

CASE(stale_objects_are_refused) {
  hipTextureObject_t stale;
  hipResourceDesc resource;
  {
    Array array(4);
    resource = array.resource();
    stale = Texture(resource, sampling()).handle;
  }
  hipTextureDesc plain = sampling();
  EXPECT(hipErrorInvalidValue, hipDestroyTextureObject(stale));
  EXPECT(hipErrorInvalidValue, hipGetTextureObjectTextureDesc(&plain, stale));
  EXPECT(hipErrorInvalidValue, hipCreateTextureObject(&stale, &resource, &plain, nullptr));
  EXPECT(hipErrorInvalidValue, hipDestroySurfaceObject(hipSurfaceObject_t(&plain)));
  (void)hipGetLastError();
}

__global__ void transpose(hipSurfaceObject_t from, hipSurfaceObject_t to) {
  float value;
  surf2Dread(&value, from, 4 * threadIdx.x, threadIdx.y);
  surf2Dwrite(value, to, 4 * threadIdx.y, threadIdx.x);
}

CASE(surfaces) {
  Array from(5, 3, 0, hipArraySurfaceLoadStore), to(3, 5, 0, hipArraySurfaceLoadStore);
  hipResourceDesc resources[] = {from.resource(), to.resource()};
  hipSurfaceObject_t surfaces[2];
  for (int i : {0, 1}) HIP(hipCreateSurfaceObject(&surfaces[i], &resources[i]));
  LAUNCH(transpose<<<1, dim3(8, 4)>>>(surfaces[0], surfaces[1]));
  EACH(to.read(), i % 3 * 5 + i / 3);
  for (auto surface : surfaces) HIP(hipDestroySurfaceObject(surface));
}

// 8 by 4 texels, and each level holds ten times its number.
static hipMipmappedArray_t pyramid() {
  hipMipmappedArray_t mipmap;
  HIP(hipMallocMipmappedArray(&mipmap, &FLOAT, {8, 4, 0}, 4));
  for (unsigned level = 0; level < 4; ++level) {
    hipArray_t array;
    HIP(hipGetMipmappedArrayLevel(&array, mipmap, level));
    size_t bytes = 32 >> level, rows = level < 2 ? 4 >> level : 1;
    Floats values(32, 10 * level);
    HIP(hipMemcpy2DToArray(array, 0, 0, values.data(), bytes, bytes, rows, hipMemcpyHostToDevice));
  }
  return mipmap;
}

CASE(mipmaps) {
  hipResourceDesc resource = {hipResourceTypeMipmappedArray};
  hipMipmappedArray_t mipmap = resource.res.mipmap.mipmap = pyramid();
  hipTextureDesc modes = sampling(hipAddressModeClamp, hipFilterModePoint, true);
  std::vector<float3> places = {{0.9, 0.9, 0}, {0.1, 0.5, 1.25}, {0.9, 0.1, 7}};
  VALUES(at<Level>(Texture(resource, modes).handle, places), 0, 10, 30);
  modes.mipmapFilterMode = hipFilterModeLinear;
  VALUES(at<Level>(Texture(resource, modes).handle, places), 0, 12.5, 30);
  HIP(hipFreeMipmappedArray(mipmap));

  HIP_ARRAY3D_DESCRIPTOR shape = {8, 4, 2, HIP_AD_FORMAT_FLOAT, 1, 0};
  HIP(hipMipmappedArrayCreate(&mipmap, &shape, 2));
  hipArray_t level;
  EXPECT(hipErrorInvalidValue, hipMipmappedArrayGetLevel(&level, mipmap, 2));
  hipMipmappedArray_t too_deep;
  EXPECT(hipErrorInvalidValue, hipMipmappedArrayCreate(&too_deep, &shape, 20));
  HIP(hipMipmappedArrayGetLevel(&level, mipmap, 1));
  Floats values = ramp(8);
  hipMemcpy3DParms copy = box(level, values, {4, 2, 1}, true);
  HIP(hipMemcpy3D(&copy));
  HIP(hipMipmappedArrayDestroy(mipmap));
  EXPECT(hipErrorInvalidValue, hipMemcpy3D(&copy));
  (void)hipGetLastError();
}

texture<float, 1> elements;
texture<float, 2> plane;

__global__ void fetch_elements(float *out) { out[threadIdx.x] = tex1Dfetch(elements, threadIdx.x); }

extern "C" __global__ void fetch_plane(float *out, float x, float y, float level) {
  *out = tex2DLod(plane, x, y, level);
}

static float in_plane(float x, float y, float level = 0) {
  Buffer<float> out(1);
  LAUNCH(fetch_plane<<<1, 1>>>(out.data, x, y, level));
  return out.read()[0];
}

CASE(references) {
  Buffer<float> memory(ramp(256)), out(4);
  const textureReference *found;
  HIP(hipGetTextureReference(&found, &elements));
  size_t offset = 1;
  HIP(hipBindTexture(&offset, found, memory.data + 64, &FLOAT, 12));
  LAUNCH(fetch_elements<<<1, 4>>>(out.data));
  VALUES(out.read(), 64, 65, 66, 0);
  HIP(hipGetTextureAlignmentOffset(&offset, found));
  REQUIRE(offset == 0);
  HIP(hipUnbindTexture(found));

  HIP(hipBindTexture2D(&offset, &plane, memory.data, &FLOAT, 10, 4, 256));
  REQUIRE(in_plane(3.5, 2.5) == 131);
  Array array(4, 3);
  plane.filterMode = hipFilterModeLinear;
  HIP(hipBindTextureToArray(&plane, array.handle, &FLOAT));
  REQUIRE(in_plane(2, 1) == 3.5);
  HIP(hipUnbindTexture(&plane));
}

CASE(references_to_unaligned_memory_and_to_mipmaps) {
  Buffer<float> memory(ramp(66)), out(4);
  size_t offset = 0;
  HIP(hipBindTexture(&offset, &elements, memory.data + 65, &FLOAT));
  LAUNCH(fetch_elements<<<1, 4>>>(out.data));
  REQUIRE(offset == 4);
  VALUES(out.read(), 64, 65, 0, 0);
  EXPECT(hipErrorInvalidValue, hipBindTexture(nullptr, &elements, memory.data + 1, &FLOAT, 4));
  (void)hipGetLastError();
  HIP(hipUnbindTexture(&elements));

  hipMipmappedArray_t mipmap = pyramid();
  plane.normalized = 1;
  HIP(hipBindTextureToMipmappedArray(&plane, mipmap, &FLOAT));
  REQUIRE(in_plane(0.5, 0.5, 2) == 20);
  HIP(hipUnbindTexture(&plane));
  plane.normalized = 0;
  HIP(hipFreeMipmappedArray(mipmap));
}

CASE(settings_wait_for_the_next_binding) {
  Array array(4, 3);
  HIP(hipTexRefSetFilterMode(&plane, hipFilterModePoint));
  HIP(hipBindTextureToArray(&plane, array.handle, &FLOAT));
  HIP(hipTexRefSetFilterMode(&plane, hipFilterModeLinear));
  REQUIRE(in_plane(2, 1) == 6);
  float white[4] = {1, 1, 1, 1};
  HIP(hipTexRefSetBorderColor(&plane, white));
  HIP(hipBindTextureToArray(&plane, array.handle, &FLOAT));
  REQUIRE(in_plane(2, 1) == 3.5);
  HIP(hipUnbindTexture(&plane));
}

CASE(references_in_modules) {
  hipModule_t module;
  hipFunction_t kernel;
  textureReference *reference;
  HIP(hipModuleLoad(&module, getenv("HIP_TEST_MODULE")));
  HIP(hipModuleGetFunction(&kernel, module, "fetch_plane"));
  EXPECT(hipErrorNotFound, hipModuleGetTexRef(&reference, module, "missing"));
  (void)hipGetLastError();
  HIP(hipModuleGetTexRef(&reference, module, "plane"));
  Buffer<float> memory(ramp(256)), out(1);
  auto sample = [&](float x, float y, float level) {
    void *arguments[] = {&out.data, &x, &y, &level};
    HIP(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    return out.read()[0];
  };

  HIP(hipTexRefSetFormat(reference, HIP_AD_FORMAT_FLOAT, 1));
  size_t offset;
  void *address;
  HIP(hipTexRefSetAddress(&offset, reference, memory.data, 64));
  HIP(hipTexRefGetAddress(&address, reference));
  REQUIRE(address == memory.data && offset == 0);
  HIP_ARRAY_DESCRIPTOR shape = {10, 4, HIP_AD_FORMAT_FLOAT, 1};
  HIP(hipTexRefSetAddress2D(reference, &shape, memory.data, 256));
  REQUIRE(sample(3.5, 2.5, 0) == 131);

  Array array(4, 3);
  HIP(hipTexRefSetFilterMode(reference, hipFilterModeLinear));
  HIP(hipTexRefSetAddressMode(reference, 0, hipAddressModeBorder));
  HIP(hipTexRefSetArray(reference, array.handle, HIP_TRSA_OVERRIDE_FORMAT));
  REQUIRE(sample(4, 0.5, 0) == 1.5);
#if HIP_VERSION >= 60100000
  hipArray_t bound;
  HIP(hipTexRefGetArray(&bound, reference));
  REQUIRE(bound == array.handle);
#endif

  hipMipmappedArray_t mipmap = pyramid();
  HIP(hipTexRefSetFlags(reference, HIP_TRSF_NORMALIZED_COORDINATES));
  HIP(hipTexRefSetMaxAnisotropy(reference, 4));
  HIP(hipTexRefSetMipmapFilterMode(reference, hipFilterModeLinear));
  HIP(hipTexRefSetMipmapLevelBias(reference, 0.5));
  HIP(hipTexRefSetMipmapLevelClamp(reference, 1, 2));
  HIP(hipTexRefSetMipmappedArray(reference, mipmap, HIP_TRSA_OVERRIDE_FORMAT));
  REQUIRE(sample(0.5, 0.5, 0) == 10 && sample(0.5, 0.5, 1) == 15 && sample(0.5, 0.5, 3) == 20);

  hipTextureAddressMode mode;
  hipTextureFilterMode filter, level_filter;
  hipArray_Format format;
  unsigned flags;
  int channels, anisotropy;
  float bias, least, greatest, border[4] = {};
  HIP(hipTexRefGetAddressMode(&mode, reference, 0));
  HIP(hipTexRefGetFilterMode(&filter, reference));
  HIP(hipTexRefGetMipmapFilterMode(&level_filter, reference));
  HIP(hipTexRefGetFormat(&format, &channels, reference));
  HIP(hipTexRefGetFlags(&flags, reference));
  HIP(hipTexRefGetMaxAnisotropy(&anisotropy, reference));
  HIP(hipTexRefGetMipmapLevelBias(&bias, reference));
  HIP(hipTexRefGetMipmapLevelClamp(&least, &greatest, reference));
  REQUIRE(mode == hipAddressModeBorder && filter && level_filter);
  REQUIRE(format == HIP_AD_FORMAT_FLOAT && channels == 1 && anisotropy == 4);
  REQUIRE(flags == HIP_TRSF_NORMALIZED_COORDINATES && bias == 0.5 && least == 1 && greatest == 2);
  HIP(hipTexRefSetBorderColor(reference, border));
#if HIP_VERSION >= 60100000
  hipMipmappedArray_t bound_mipmap;
  HIP(hipTexRefGetMipMappedArray(&bound_mipmap, reference));
  REQUIRE(bound_mipmap == mipmap);
  border[2] = 1;
  HIP(hipTexRefGetBorderColor(border, reference));
  REQUIRE(border[2] == 0);
#endif
  HIP(hipUnbindTexture(reference));
  HIP(hipFreeMipmappedArray(mipmap));
  HIP(hipModuleUnload(module));
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
