// Makes a Vulkan driver behave as another does. It stands in for the loader, and passes calls on to
// the one in $REAL_VULKAN_LOADER. $VULKAN_DISGUISE lists what to change:
//
//   high      Device addresses are sign-extended and above 2^47, as RADV's are. Shaders are rewritten
//             to match, so an address of any other form reaches no memory. As on RADV, there is
//             VK_EXT_map_memory_placed: lavapipe, which lacks it, has its memory mapped a second time.
//   unplaced  There is no VK_EXT_map_memory_placed, as in Debian 12's Mesa.
//   gpu       The device says that it is an integrated GPU.
//   idle      Dispatches do nothing.
//   full      Every allocation fails.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const uint64_t HIGH = 0xffff800000000000;
enum { OUT_OF_DEVICE_MEMORY = -2, MEMORY_MAP_FAILED = -5, INTEGRATED_GPU = 1 };

static bool is(const char *trait) { return strstr(getenv("VULKAN_DISGUISE"), trait); }

static void *loader_function(const char *name) {
  static void *loader;
  if (!loader) loader = dlopen(getenv("REAL_VULKAN_LOADER"), RTLD_NOW);
  return dlsym(loader, name);
}
#define REAL(name) ((__typeof__(&wrap_##name))loader_function(#name))

static uint64_t wrap_vkGetBufferDeviceAddress(void *device, const void *info) {
  uint64_t address = REAL(vkGetBufferDeviceAddress)(device, info);
  return address == 0 || address >> 47 ? address : address + HIGH;
}

typedef struct {
  uint32_t type;
  const void *next;
  uint32_t flags;
  size_t bytes;
  const uint32_t *words;
} ShaderModuleCreateInfo;

enum { OP_TYPE_INT = 21, OP_CONSTANT = 43, OP_CONVERT_U_TO_PTR = 120, OP_I_SUB = 130 };
enum { HEADER_WORDS = 5, ID_BOUND = 3 };

static uint32_t *append(uint32_t *to, uint32_t opcode, uint32_t type, uint32_t id, uint32_t a, uint32_t b) {
  const uint32_t words[] = {5 << 16 | opcode, type, id, a, b};
  return (uint32_t *)memcpy(to, words, sizeof words) + 5;
}

// Subtracts HIGH from each integer that becomes a pointer.
static int wrap_vkCreateShaderModule(void *device, const ShaderModuleCreateInfo *info, void *allocator, void *module) {
  uint32_t *words = memcpy(malloc(3 * info->bytes), info->words, 4 * HEADER_WORDS);
  uint32_t *to = words + HEADER_WORDS, address_type = 0, high = words[ID_BOUND]++;
  for (const uint32_t *from = info->words + HEADER_WORDS; from < info->words + info->bytes / 4; from += *from >> 16) {
    uint32_t opcode = *from & 0xffff, length = *from >> 16, lowered = 0;
    if (opcode == OP_CONVERT_U_TO_PTR) to = append(to, OP_I_SUB, address_type, lowered = words[ID_BOUND]++, from[3], high);
    to = (uint32_t *)memcpy(to, from, 4 * length) + length;
    if (lowered) to[-1] = lowered;
    if (opcode == OP_TYPE_INT && from[2] == 64 && !address_type)
      to = append(to, OP_CONSTANT, address_type = from[1], high, 0, HIGH >> 32);
  }
  ShaderModuleCreateInfo rewritten = *info;
  rewritten.words = words, rewritten.bytes = 4 * (to - words);
  int result = REAL(vkCreateShaderModule)(device, &rewritten, allocator, module);
  free(words);
  return result;
}

typedef struct {
  char name[256];
  uint32_t version;
} ExtensionProperties;

static const ExtensionProperties PLACED = {"VK_EXT_map_memory_placed", 1};
static bool emulates_placement;

static int wrap_vkEnumerateDeviceExtensionProperties(void *device, void *layer, uint32_t *count, ExtensionProperties *list) {
  int result = REAL(vkEnumerateDeviceExtensionProperties)(device, layer, count, list);
  if (!list) return ++*count, result;
  uint32_t at = 0;
  while (at < *count && strcmp(list[at].name, PLACED.name)) ++at;
  if (at < *count && is("unplaced")) list[at] = list[--*count];
  else if (at == *count && !is("unplaced")) list[(*count)++] = PLACED, emulates_placement = true;
  return result;
}

// How every Vulkan structure starts. Its own fields follow.
typedef struct Link {
  uint32_t type;
  struct Link *next;
} Link;
enum { PLACED_FEATURES = 1000272000, PLACED_PROPERTIES };

// Takes a structure out of a chain that is used only once, and returns its fields.
static void *take_emulated(Link *chain, uint32_t type) {
  for (Link *found; emulates_placement && (found = chain->next); chain = found)
    if (found->type == type) return chain->next = found->next, found + 1;
  return NULL;
}

static void wrap_vkGetPhysicalDeviceFeatures2(void *device, Link *features) {
  struct { uint32_t placed, range_placed, unmap_reserve; } *emulated = take_emulated(features, PLACED_FEATURES);
  if (emulated) emulated->placed = emulated->unmap_reserve = true;
  REAL(vkGetPhysicalDeviceFeatures2)(device, features);
}

typedef struct {
  Link link;
  uint32_t api_version, driver_version, vendor_id, device_id, device_type;
} PhysicalDeviceProperties2;

static void wrap_vkGetPhysicalDeviceProperties2(void *device, PhysicalDeviceProperties2 *properties) {
  uint64_t *alignment = take_emulated(&properties->link, PLACED_PROPERTIES);
  if (alignment) *alignment = 4096;
  REAL(vkGetPhysicalDeviceProperties2)(device, properties);
  if (is("gpu")) properties->device_type = INTEGRATED_GPU;
}

typedef struct {
  Link link;
  uint32_t flags, queue_count;
  void *queues;
  uint32_t layer_count;
  void *layers;
  uint32_t extension_count;
  const char **extensions;
} DeviceCreateInfo;

static int wrap_vkCreateDevice(void *physical, DeviceCreateInfo *info, void *allocator, void *device) {
  if (take_emulated(&info->link, PLACED_FEATURES))
    for (uint32_t i = 0; i < info->extension_count; ++i)
      if (!strcmp(info->extensions[i], PLACED.name)) info->extensions[i] = info->extensions[--info->extension_count];
  return REAL(vkCreateDevice)(physical, info, allocator, device);
}

// Every allocation so far, the latest first.
typedef struct Allocation {
  void *memory;
  uint64_t size;
  struct Allocation *earlier;
} Allocation;
static _Atomic(Allocation *) allocations;

static int wrap_vkAllocateMemory(void *device, const Link *info, void *allocator, void **memory) {
  int result = is("full") ? OUT_OF_DEVICE_MEMORY : REAL(vkAllocateMemory)(device, info, allocator, memory);
  if (result != 0) return result;
  Allocation *new = malloc(sizeof *new);
  *new = (Allocation){*memory, *(const uint64_t *)(info + 1), allocations};
  while (!atomic_compare_exchange_weak(&allocations, &new->earlier, new)) continue;
  return 0;
}

typedef struct {
  Link link;
  uint32_t flags;
  void *memory;
} MemoryMapInfo;

int wrap_vkMapMemory(void *device, void *memory, uint64_t offset, uint64_t size, uint32_t flags, void **host);

// The runtime calls this only to place a mapping, and unmaps the pages itself.
static int wrap_vkMapMemory2KHR(void *device, const MemoryMapInfo *info, void **host) {
  const Allocation *allocation = allocations;
  while (allocation->memory != info->memory) allocation = allocation->earlier;
  int result = REAL(vkMapMemory)(device, info->memory, 0, allocation->size, 0, host);
  if (result != 0) return result;
  *host = mremap(*host, 0, allocation->size, MREMAP_MAYMOVE | MREMAP_FIXED, *(void **)(info->link.next + 1));
  return *host == MAP_FAILED ? MEMORY_MAP_FAILED : 0;
}

static int wrap_vkUnmapMemory2KHR(void) { return 0; }

static void wrap_vkCmdDispatch(void) {}

static void *wrap_vkGetDeviceProcAddr(void *device, const char *wanted);

static void *look_up(const char *through, void *handle, const char *wanted) {
#define REPLACE(name, condition) if (!strcmp(wanted, #name) && (condition)) return wrap_##name
  REPLACE(vkGetDeviceProcAddr, true);
  REPLACE(vkGetPhysicalDeviceFeatures2, true);
  REPLACE(vkGetPhysicalDeviceProperties2, true);
  REPLACE(vkCreateDevice, true);
  REPLACE(vkAllocateMemory, true);
  REPLACE(vkEnumerateDeviceExtensionProperties, is("high") || is("unplaced"));
  REPLACE(vkGetBufferDeviceAddress, is("high"));
  REPLACE(vkCreateShaderModule, is("high"));
  REPLACE(vkMapMemory2KHR, emulates_placement);
  REPLACE(vkUnmapMemory2KHR, emulates_placement);
  REPLACE(vkCmdDispatch, is("idle"));
  return ((void *(*)(void *, const char *))loader_function(through))(handle, wanted);
}

static void *wrap_vkGetDeviceProcAddr(void *device, const char *wanted) {
  return look_up("vkGetDeviceProcAddr", device, wanted);
}

void *vkGetInstanceProcAddr(void *instance, const char *wanted) { return look_up(__func__, instance, wanted); }
