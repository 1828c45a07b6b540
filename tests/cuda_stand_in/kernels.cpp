// libcudart's registration and launch of kernels. A kernel takes 10 ns for each block of its grid, and 1 µs at least.
// Two names are special: torch's `spin_kernel` takes the cycles that it is given, and `illegal` is a fault on the GPU.
#include <unordered_map>

#include "device.h"

using namespace stand_in;

struct FatbinWrapper {
  int magic, version;
  const char* fatbin;
};

struct ImageHeader {
  uint16_t kind, version;
  uint32_t header_size;
  uint64_t size, unused;
  uint16_t ptx_minor, ptx_major;
  uint32_t arch;
};

struct Kernel {
  const char* name;
  const FatbinWrapper* code;
};

struct Configuration {
  dim3 grid, block;
  size_t shared;
  void* stream;
};

static thread_local Configuration pushed;

static std::unordered_map<const void*, Kernel>& kernels() {
  static auto* registered = new std::unordered_map<const void*, Kernel>;
  return *registered;
}

// Machine code runs on later GPUs of its generation, and PTX on all later ones, if the driver can compile it.
static cudaError_t load(const char* fatbin) {
  constexpr int kPtx = 1, kFatbinHeader = 16;
  static const uint32_t arch = setting("arch"), newest_ptx = setting("ptx");
  cudaError_t result = cudaErrorNoKernelImageForDevice;
  const char* end = fatbin + kFatbinHeader + reinterpret_cast<const uint64_t*>(fatbin)[1];
  for (const char* at = fatbin + kFatbinHeader; at < end;) {
    const auto* image = reinterpret_cast<const ImageHeader*>(at);
    if (image->arch <= arch && image->kind != kPtx && image->arch / 10 == arch / 10) return cudaSuccess;
    if (image->arch <= arch && image->kind == kPtx) {
      result = image->ptx_major * 10u + image->ptx_minor > newest_ptx ? cudaErrorUnsupportedPtxVersion : cudaSuccess;
    }
    at += image->header_size + image->size;
  }
  return result;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t, cudaStream_t stream) {
  const Kernel& kernel = kernels().at(function);
  if (const cudaError_t error = current().enter() ?: load(kernel.code->fatbin)) return noted(error);
  if (block.x * block.y * block.z > kMostThreads) return noted(cudaErrorInvalidConfiguration);
  int64_t duration = std::max<int64_t>(1000, 10L * grid.x * grid.y * grid.z);
  if (strstr(kernel.name, "spin_kernel")) duration = *static_cast<int64_t*>(arguments[0]) / kCyclesPerNanosecond;
  current().load_lazily(function);
  const cudaError_t error = current().launch(stream, duration);
  if (strstr(kernel.name, "illegal")) current().fails_at = current().busy_until(stream);
  trace_kernel(kernel.name, current_number, current().busy_until(stream) - duration, current().busy_until(stream));
  return noted(error);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* facts, const void*) {
  *facts = {};
  facts->maxThreadsPerBlock = kMostThreads;
  facts->ptxVersion = facts->binaryVersion = setting("arch");
  return cudaSuccess;
}

// What the code that nvcc generates calls.
extern "C" {
void* __cudaRegisterFatBinary(void* wrapper) { return wrapper; }
void __cudaRegisterFatBinaryEnd(void*) {}
void __cudaUnregisterFatBinary(void*) {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(const FatbinWrapper* code, const void* function, char*, const char* name) {
  kernels()[function] = {name, code};
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  pushed = {grid, block, shared, stream};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  std::tie(*grid, *block, *shared, *stream) = std::tie(pushed.grid, pushed.block, pushed.shared, pushed.stream);
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
}
