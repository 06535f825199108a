// A fake CUDA runtime, driver and NVML, over which a real CUDA build of torch runs.
//
// Device memory is host memory, copies are real, and kernels do nothing. Processes share a ledger,
// so they compete for memory and time. Variables describe the machine; lists go by bus order:
//
//   FAKE_LEDGER=path       a file for the ledger
//   FAKE_GPUS=24564,8192   each GPU's memory in MB
//   FAKE_USED=0,1500       what other people's processes hold of it
//   FAKE_NEIGHBOURS=0,1    how many of their processes compute all the time
//   FAKE_TOO_OLD=0,1       torch has no kernels for this GPU
//   FAKE_FASTEST_LAST=1    CUDA numbers the GPUs in the reverse of bus order
//   FAKE_EXCLUSIVE=1  FAKE_OLD_DRIVER=1  FAKE_INTEGRATED=1  FAKE_MIG=1

#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MB (1024L * 1024)
#define CONTEXT_BYTES (400 * MB)
#define PAGE 4096
#define MOST_GPUS 16
#define MOST_CONTEXTS 4096

typedef struct { int pid, gpu, is_computing; long bytes; } Context;
typedef struct { int count, is_broken[MOST_GPUS]; Context contexts[MOST_CONTEXTS]; } Ledger;
typedef struct { long bytes; int processes, computing; } Use;

static int started_in;  // the process that initialised the driver
static int visible[MOST_GPUS], visible_count;
static Context *own[MOST_GPUS];
static __thread int current, last_error;

// The machine

static long setting(const char *name, int position) {
  const char *text = getenv(name);
  for (; text && position; position--) {
    text = strchr(text, ',');
    if (text) text++;
  }
  return text ? atol(text) : 0;
}

static long total_bytes(int gpu) { return setting("FAKE_GPUS", gpu) * MB; }

static int gpu_count(void) {
  int count = 0;
  while (total_bytes(count)) count++;
  return count;
}

static Ledger *ledger(void) {
  static Ledger *mapped;
  if (!mapped) {
    int file = open(getenv("FAKE_LEDGER"), O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, sizeof *mapped)) abort();
    mapped = mmap(0, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
  }
  return mapped;
}

static int is_alive(int pid) {
  char path[64], state = 'Z';
  sprintf(path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  if (fscanf(file, "%*d (%*[^)]) %c", &state) != 1) state = 'Z';
  fclose(file);
  return state != 'Z';
}

static Use use_of(int gpu) {
  Use use = {setting("FAKE_USED", gpu) * MB, 0, setting("FAKE_NEIGHBOURS", gpu)};
  for (Context *each = ledger()->contexts; each < ledger()->contexts + ledger()->count; each++) {
    if (!each->pid || each->gpu != gpu) continue;
    if (!is_alive(each->pid)) {
      each->pid = 0;
      continue;
    }
    use.bytes += CONTEXT_BYTES + each->bytes;
    use.processes++;
    use.computing += each->is_computing;
  }
  return use;
}

static int fail(int error) { return last_error = error; }

static int by_speed(int ordinal) {
  return setting("FAKE_FASTEST_LAST", 0) ? gpu_count() - 1 - ordinal : ordinal;
}

// As with the real driver, CUDA_VISIBLE_DEVICES is read once, and a fork cannot go on.
static int start(void) {
  if (setting("FAKE_OLD_DRIVER", 0)) return fail(cudaErrorInsufficientDriver);
  if (started_in && started_in != getpid()) return fail(cudaErrorInitializationError);
  if (!started_in) {
    started_in = getpid();
    const char *name = getenv("CUDA_VISIBLE_DEVICES");
    if (!name)
      for (; visible_count < gpu_count(); visible_count++)
        visible[visible_count] = by_speed(visible_count);
    while (name) {
      int is_uuid = !strncmp(name, "GPU-", 4) || !strncmp(name, "MIG-", 4);
      if (is_uuid) name += 4;
      if (*name < '0' || *name > '9' || atoi(name) >= gpu_count()) break;
      visible[visible_count++] = is_uuid ? atoi(name) : by_speed(atoi(name));
      name = strchr(name, ',');
      if (name) name++;
    }
  }
  return visible_count ? 0 : fail(cudaErrorNoDevice);
}

static int open_context(int ordinal) {
  int error = start();
  if (error || own[ordinal]) return error;
  int gpu = visible[ordinal];
  Use use = use_of(gpu);
  if (setting("FAKE_EXCLUSIVE", 0) && use.processes) return fail(cudaErrorDevicesUnavailable);
  if (use.bytes + CONTEXT_BYTES > total_bytes(gpu)) return fail(cudaErrorMemoryAllocation);
  own[ordinal] = ledger()->contexts + __sync_fetch_and_add(&ledger()->count, 1);
  *own[ordinal] = (Context){getpid(), gpu};
  return 0;
}

static int launch(void) {
  int error = open_context(current);
  if (error) return error;
  if (ledger()->is_broken[visible[current]]) return fail(cudaErrorECCUncorrectable);
  return setting("FAKE_TOO_OLD", visible[current]) ? fail(cudaErrorNoKernelImageForDevice) : 0;
}

// For tests, through ctypes

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// Keep the GPU busy for this long. Processes that do so at once share its time equally.
void fake_compute(double seconds) {
  if (open_context(current)) return;
  own[current]->is_computing = 1;
  for (double since = now(); seconds > 0;) {
    int sharing = use_of(visible[current]).computing;
    usleep(1e6 * (seconds * sharing < 0.005 ? seconds * sharing : 0.005));
    double until = now();
    seconds -= (until - since) / sharing;
    since = until;
  }
  own[current]->is_computing = 0;
}

int fake_current_gpu(void) { return visible[current]; }
int fake_processes(int gpu) { return use_of(gpu).processes; }
void fake_break(int gpu) { ledger()->is_broken[gpu] = 1; }

// The runtime. `build` adds every other function that torch imports, to return success.

cudaError_t cudaGetDeviceCount(int *count) {
  int error = start();
  *count = error ? 0 : visible_count;
  return error;
}

cudaError_t cudaSetDevice(int ordinal) {
  int error = start();
  if (error) return error;
  if (ordinal >= visible_count) return fail(cudaErrorInvalidDevice);
  return open_context(current = ordinal);
}

cudaError_t cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInitializationError: return "initialization error";
    case cudaErrorDevicesUnavailable: return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorECCUncorrectable: return "uncorrectable ECC error encountered";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    default: return "fake error";
  }
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
  int error = start();
  if (error) return error;
  *properties = (struct cudaDeviceProp){
      .name = "Fake GPU", .major = 8, .minor = 6, .multiProcessorCount = 82, .warpSize = 32,
      .totalGlobalMem = total_bytes(visible[ordinal]), .pciBusID = visible[ordinal],
      .integrated = setting("FAKE_INTEGRATED", 0),
      .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 1536,
      .maxBlocksPerMultiProcessor = 16, .regsPerMultiprocessor = 65536,
      .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 101376,
      .sharedMemPerMultiprocessor = 102400,
      .maxThreadsDim = {1024, 1024, 1024}, .maxGridSize = {2147483647, 65535, 65535}};
  properties->uuid.bytes[3] = visible[ordinal];
  return 0;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
  int error = open_context(current);
  if (error) return error;
  *total = total_bytes(visible[current]);
  long left = (long)*total - use_of(visible[current]).bytes;
  // An integrated GPU counts the host's page cache as used.
  *free_bytes = left < 0 || setting("FAKE_INTEGRATED", 0) ? 0 : left;
  return 0;
}

// A page before each allocation holds its size and its GPU.
cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  int error = open_context(current);
  if (error) return error;
  if (use_of(visible[current]).bytes + bytes > total_bytes(visible[current]))
    return fail(cudaErrorMemoryAllocation);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  long *header = mmap(0, PAGE + bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (header == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
  header[0] = bytes;
  header[1] = current;
  own[current]->bytes += bytes;
  *pointer = (char *)header + PAGE;
  return 0;
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return open_context(current);
  long *header = (long *)((char *)pointer - PAGE);
  own[header[1]]->bytes -= header[0];
  return munmap(header, PAGE + header[0]);
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  *pointer = aligned_alloc(PAGE, (bytes + PAGE - 1) / PAGE * PAGE);
  return open_context(current);
}

#define SUCCEEDS(statements) { statements; return 0; }

cudaError_t cudaGetDevice(int *ordinal) { *ordinal = current; return start(); }
cudaError_t cudaPeekAtLastError(void) { return last_error; }
const char *cudaGetErrorName(cudaError_t error) { return "cudaErrorFake"; }
int __cudaLaunchKernel(void) { return launch(); }
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) { return launch(); }
cudaError_t cudaDriverGetVersion(int *version)
  SUCCEEDS(*version = setting("FAKE_OLD_DRIVER", 0) ? 12040 : 13000)
cudaError_t cudaRuntimeGetVersion(int *version) SUCCEEDS(*version = 13000)
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int ordinal)
  SUCCEEDS(*value = 1)
cudaError_t cudaFreeHost(void *pointer) SUCCEEDS(free(pointer))
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind)
  SUCCEEDS(memmove(to, from, bytes))
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) SUCCEEDS(memmove(to, from, bytes))
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
  SUCCEEDS(*status = 0)
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
  SUCCEEDS(memset(attributes, 0, sizeof *attributes))
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) SUCCEEDS(*least = 0; *most = -5)
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
  SUCCEEDS(*stream = malloc(1))
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
  SUCCEEDS(*event = malloc(1))
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *kernel, int size, size_t shared, unsigned flags) SUCCEEDS(*blocks = 1)

static int succeed(void) { return 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
  *function = dlsym(RTLD_DEFAULT, name) ?: succeed;
  if (result) *result = 0;
  return 0;
}

// The driver

int cuInit(unsigned flags) { return start(); }
int cuDeviceGet(int *device, int ordinal) SUCCEEDS(*device = ordinal)
int cuDeviceGetCount(int *count) { *count = visible_count; return started_in ? 0 : 3; }
int cuCtxGetCurrent(void **context) SUCCEEDS(*context = own[current])
int cuCtxSetCurrent(void *context) SUCCEEDS()
int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *is_active)
  SUCCEEDS(*flags = 0; *is_active = own[ordinal] != 0)

int cuDevicePrimaryCtxRetain(void **context, int ordinal) {
  int error = open_context(ordinal);
  *context = own[ordinal];
  return error;
}

// cuBLAS

int cublasCreate_v2(void **handle) SUCCEEDS(*handle = malloc(1))
int cublasLtCreate(void **handle) SUCCEEDS(*handle = malloc(1))
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found)
  SUCCEEDS(*found = 1)

// NVML. A handle is the GPU's place on the bus, plus one.

enum { NVML_NO_PERMISSION = 4, NVML_NOT_FOUND = 6, NVML_EXCLUSIVE_PROCESS = 3 };

int nvmlInit(void) SUCCEEDS()
int nvmlInit_v2(void) SUCCEEDS()
int nvmlInitWithFlags(int flags) SUCCEEDS()
int nvmlShutdown(void) SUCCEEDS()
const char *nvmlErrorString(int error) { return "fake NVML error"; }
int nvmlDeviceGetCount_v2(unsigned *count) SUCCEEDS(*count = gpu_count())
int nvmlDeviceGetHandleByIndex_v2(unsigned gpu, long *handle) SUCCEEDS(*handle = gpu + 1)
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, long *handle) SUCCEEDS(*handle = 1)
int nvmlDeviceGetIndex(long handle, unsigned *gpu) SUCCEEDS(*gpu = handle - 1)
int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size)
  SUCCEEDS(sprintf(uuid, "GPU-%08ld-0000-0000-0000-000000000000", handle - 1))
int nvmlDeviceGetComputeMode(long handle, int *mode)
  SUCCEEDS(*mode = setting("FAKE_EXCLUSIVE", 0) ? NVML_EXCLUSIVE_PROCESS : 0)

int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) {
  *handle = atoi(uuid + 4) + 1;
  return setting("FAKE_MIG", 0) ? NVML_NOT_FOUND : 0;
}

int nvmlDeviceGetComputeRunningProcesses(long handle, unsigned *count, void *processes) {
  *count = 0;
  return setting("FAKE_MIG", 0) ? NVML_NO_PERMISSION : 0;
}
