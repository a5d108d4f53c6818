// Preloaded into a test, this makes a chosen call of the runtime's to the C library or to Vulkan
// fail. It has the Vulkan loader's soname, and passes calls on to the loader in $REAL_VULKAN_LOADER.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// As `Kind` in saboteur.rs.
enum { NOTHING, MALLOC, MMAP, THREAD, VULKAN_MEMORY, VULKAN_LOSS };

static atomic_int armed;
static atomic_long calls_to_spare, calls_to_fail;
static _Atomic(const char *) victim;
static pthread_mutex_t striking = PTHREAD_MUTEX_INITIALIZER;
// Held to submit, and to lose the device.
static pthread_mutex_t queues = PTHREAD_MUTEX_INITIALIZER;

static struct { uintptr_t start, end; } runtime[64];
static atomic_int runtime_segments;

static int find_runtime(struct dl_phdr_info *library, size_t size, void *data) {
  const char *name = strrchr(library->dlpi_name, '/');
  if (!name || !strstr(name, "libironstone")) return 0;
  for (const ElfW(Phdr) *at = library->dlpi_phdr; at < library->dlpi_phdr + library->dlpi_phnum; ++at) {
    if (at->p_type != PT_LOAD || !(at->p_flags & PF_X)) continue;
    runtime[runtime_segments].start = library->dlpi_addr + at->p_vaddr;
    runtime[runtime_segments].end = library->dlpi_addr + at->p_vaddr + at->p_memsz;
    ++runtime_segments;
  }
  return 0;
}

// After `spared` calls of a kind, `failed` of them fail.
void saboteur_arm(int kind, long spared, long failed) {
  if (runtime_segments == 0) dl_iterate_phdr(find_runtime, NULL);
  victim = NULL, calls_to_spare = spared, calls_to_fail = failed, armed = kind;
}

// Returns the name of a call that failed, if one did. No other fails after this, on any thread.
const char *saboteur_disarm(void) {
  pthread_mutex_lock(&queues);
  pthread_mutex_lock(&striking);
  armed = NOTHING;
  pthread_mutex_unlock(&striking);
  pthread_mutex_unlock(&queues);
  return victim;
}

static bool strikes(int kind, const char *call) {
  if (armed != kind) return false;
  pthread_mutex_lock(&striking);
  bool fails = armed == kind && calls_to_spare-- <= 0 && calls_to_fail-- > 0;
  if (fails) victim = call;
  pthread_mutex_unlock(&striking);
  return fails;
}

static bool is_runtime(void *caller) {
  for (int i = 0; i < runtime_segments; ++i)
    if (runtime[i].start <= (uintptr_t)caller && (uintptr_t)caller < runtime[i].end) return true;
  return false;
}
#define FROM_RUNTIME is_runtime(__builtin_return_address(0))
#define STRIKES(kind) (FROM_RUNTIME && strikes(kind, __func__) && (errno = ENOMEM))

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

// The runtime's blocks are counted apart from a driver's. Each ends with a mark made of its address.
static atomic_long runtime_bytes;
long saboteur_runtime_bytes(void) { return runtime_bytes; }

enum { MARK_SIZE = sizeof(uintptr_t) };
#define MARK(block) (*(uintptr_t *)((char *)(block) + malloc_usable_size(block) - MARK_SIZE))
#define MARK_FOR(block) ((uintptr_t)(block) * 0x9e3779b97f4a7c15)

static void *marked(void *block) {
  if (block) MARK(block) = MARK_FOR(block), runtime_bytes += malloc_usable_size(block);
  return block;
}

static void *unmarked(void *block) {
  if (block && MARK(block) == MARK_FOR(block)) MARK(block) = 0, runtime_bytes -= malloc_usable_size(block);
  return block;
}

void free(void *block) { __libc_free(unmarked(block)); }

void *malloc(size_t size) {
  if (!FROM_RUNTIME) return __libc_malloc(size);
  return STRIKES(MALLOC) ? NULL : marked(__libc_malloc(size + MARK_SIZE));
}

void *calloc(size_t count, size_t size) {
  if (!FROM_RUNTIME) return __libc_calloc(count, size);
  return STRIKES(MALLOC) ? NULL : marked(__libc_calloc(1, count * size + MARK_SIZE));
}

void *realloc(void *block, size_t size) {
  if (!FROM_RUNTIME) return __libc_realloc(unmarked(block), size);
  return STRIKES(MALLOC) ? NULL : marked(__libc_realloc(unmarked(block), size + MARK_SIZE));
}

int posix_memalign(void **block, size_t alignment, size_t size) {
  if (!FROM_RUNTIME) return (*block = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
  return STRIKES(MALLOC) || !(*block = marked(__libc_memalign(alignment, size + MARK_SIZE))) ? ENOMEM : 0;
}

void *mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
  return STRIKES(MMAP) ? MAP_FAILED : (void *)syscall(SYS_mmap, at, size, protection, flags, file, offset);
}
__typeof__(mmap) mmap64 __attribute__((alias("mmap")));

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *data) {
  static __typeof__(pthread_create) *real;
  if (!real) real = dlsym(RTLD_NEXT, __func__);
  return STRIKES(THREAD) ? EAGAIN : real(thread, attributes, body, data);
}

// No Vulkan call below has more than six arguments, and all are integers or pointers.
#define PARAMETERS long a, long b, long c, long d, long e, long f
typedef int Call(PARAMETERS);
enum { OUT_OF_HOST_MEMORY = -1, DEVICE_LOST = -4 };

static void *loader_function(const char *name) {
  static void *loader;
  if (!loader) loader = dlopen(getenv("REAL_VULKAN_LOADER"), RTLD_NOW);
  return dlsym(loader, name);
}
#define FORWARD(name) ({ static Call *real; (real ?: (real = loader_function(#name)))(a, b, c, d, e, f); })

static atomic_long objects, devices;
long saboteur_vulkan_objects(void) { return objects; }
long saboteur_vulkan_devices(void) { return devices; }

// A device and its queues begin with the same word: the loader's table for that device.
static atomic_long lost_table, latest_table, latest_device;

static bool is_lost(long handle, const char *call) {
  long table = *(long *)handle;
  pthread_mutex_lock(&queues);
  if (table == latest_table && table != lost_table && strikes(VULKAN_LOSS, call)) {
    // A lost device runs nothing more, so its objects may be destroyed at once.
    long a = latest_device, b = 0, c = 0, d = 0, e = 0, f = 0;
    FORWARD(vkDeviceWaitIdle);
    lost_table = table;
  }
  pthread_mutex_unlock(&queues);
  return lost_table == table;
}

#define PLAIN(name) \
  static int wrap_##name(PARAMETERS) { return strikes(VULKAN_MEMORY, #name) ? OUT_OF_HOST_MEMORY : FORWARD(name); }
#define MAKES(name)                                                                        \
  static int wrap_##name(PARAMETERS) {                                                     \
    int result = strikes(VULKAN_MEMORY, #name) ? OUT_OF_HOST_MEMORY : FORWARD(name);       \
    return objects += result == 0, result;                                                 \
  }
#define DESTROYS(name) \
  static int wrap_##name(PARAMETERS) { return objects -= b != 0, FORWARD(name); }
#define WAITS(name)                                                                        \
  static int wrap_##name(PARAMETERS) {                                                     \
    if (is_lost(a, #name)) return DEVICE_LOST;                                             \
    return strikes(VULKAN_MEMORY, #name) ? OUT_OF_HOST_MEMORY : FORWARD(name);             \
  }
#define SPECIAL(name)

#define CALLS(plain, makes, destroys, waits, special)                                                \
  plain(vkBindBufferMemory) plain(vkMapMemory) plain(vkAllocateCommandBuffers)                       \
  plain(vkResetCommandPool) plain(vkBeginCommandBuffer) plain(vkEndCommandBuffer)                    \
  plain(vkGetPipelineCacheData)                                                                      \
  makes(vkAllocateMemory) destroys(vkFreeMemory)                                                     \
  makes(vkCreateBuffer) destroys(vkDestroyBuffer)                                                    \
  makes(vkCreateSemaphore) destroys(vkDestroySemaphore)                                              \
  makes(vkCreateCommandPool) destroys(vkDestroyCommandPool)                                          \
  makes(vkCreateQueryPool) destroys(vkDestroyQueryPool)                                              \
  makes(vkCreatePipelineLayout) destroys(vkDestroyPipelineLayout)                                    \
  makes(vkCreatePipelineCache) destroys(vkDestroyPipelineCache)                                      \
  makes(vkCreateShaderModule) destroys(vkDestroyShaderModule)                                        \
  makes(vkCreateComputePipelines) destroys(vkDestroyPipeline)                                        \
  waits(vkWaitSemaphores) waits(vkGetSemaphoreCounterValue)                                          \
  special(vkCreateDevice) special(vkDestroyDevice) special(vkQueueSubmit) special(vkGetDeviceProcAddr)

CALLS(PLAIN, MAKES, DESTROYS, WAITS, SPECIAL)

static int wrap_vkCreateDevice(PARAMETERS) {
  int result = strikes(VULKAN_MEMORY, "vkCreateDevice") ? OUT_OF_HOST_MEMORY : FORWARD(vkCreateDevice);
  if (result == 0) ++devices, latest_device = *(long *)d, latest_table = **(long **)d;
  return result;
}

static int wrap_vkDestroyDevice(PARAMETERS) {
  long table = *(long *)a;
  atomic_compare_exchange_strong(&lost_table, &table, 0);
  return --devices, FORWARD(vkDestroyDevice);
}

static int wrap_vkQueueSubmit(PARAMETERS) {
  if (is_lost(a, "vkQueueSubmit")) return DEVICE_LOST;
  if (strikes(VULKAN_MEMORY, "vkQueueSubmit")) return OUT_OF_HOST_MEMORY;
  pthread_mutex_lock(&queues);
  int result = lost_table == *(long *)a ? DEVICE_LOST : FORWARD(vkQueueSubmit);
  pthread_mutex_unlock(&queues);
  return result;
}

static void *wrap_vkGetDeviceProcAddr(void *device, const char *wanted);

static void *look_up(const char *through, void *handle, const char *wanted) {
#define MATCH(name) if (!strcmp(wanted, #name)) return wrap_##name;
  CALLS(MATCH, MATCH, MATCH, MATCH, MATCH)
  return ((void *(*)(void *, const char *))loader_function(through))(handle, wanted);
}

static void *wrap_vkGetDeviceProcAddr(void *device, const char *wanted) {
  return look_up("vkGetDeviceProcAddr", device, wanted);
}

void *vkGetInstanceProcAddr(void *instance, const char *wanted) { return look_up(__func__, instance, wanted); }
