// libcuda, as far as it can be said in the runtime's terms. A context is the address of its device.
#include <cuda.h>

#include "device.h"

using namespace stand_in;

static thread_local std::vector<int> earlier_numbers;

static CUresult as_result(cudaError_t error) { return static_cast<CUresult>(error); }
static CUcontext context_of(Device& device) { return device.tenant ? reinterpret_cast<CUcontext>(&device) : nullptr; }

template <typename Place, typename Value>
static CUresult give(Place* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { return devices().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char** text) { return give(text, error_text(error)); }
CUresult cuDriverGetVersion(int* version) { return give(version, setting("cuda")); }
CUresult cuDeviceGetCount(int* count) { return give(count, devices().size()); }
CUresult cuDeviceGet(CUdevice* device, int number) { return give(device, number); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) { return give(value, attribute(which)); }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "%s", name_of(devices()[device].board).c_str());
  return CUDA_SUCCESS;
}

// The first version names the board. The second names the MIG instance, where there is one.
#undef cuDeviceGetUuid
extern "C" CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  memset(uuid->bytes, uuid_byte(devices()[device].board), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  memset(uuid->bytes, setting("mig") ? 0xbb : uuid_byte(devices()[device].board), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  *flags = 0;
  return give(is_active, devices()[device].tenant && !devices()[device].is_destroyed);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return as_result(devices()[device].enter()) ?: give(context, context_of(devices()[device]));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return cuInit(0) ?: give(context, context_of(current())); }

// After a reset the context stays current. Only the runtime makes it again, at the same address and with a new id.
static CUresult check_context() { return current().is_destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return check_context() ?: give(device, current_number); }
CUresult cuCtxSynchronize() { return check_context() ?: as_result(current().synchronize()); }
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return give(id, reinterpret_cast<Device*>(context)->resets);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  earlier_numbers.push_back(current_number);
  return give(&current_number, reinterpret_cast<Device*>(context) - devices().data());
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = context_of(current());
  current_number = earlier_numbers.back();
  earlier_numbers.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return as_result(current().allocate(reinterpret_cast<void**>(address), size));
}
CUresult cuMemsetD8(CUdeviceptr address, unsigned char, size_t size) {
  if (!current().blocks.contains(reinterpret_cast<void*>(address))) return CUDA_ERROR_INVALID_VALUE;
  note("clear");
  return as_result(cudaMemsetAsync(nullptr, 0, size));
}

// The stream waits until the function returns. Only one whose length is known beforehand can be modelled.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  if (reinterpret_cast<void*>(function) != dlsym(RTLD_DEFAULT, "usleep")) return CUDA_ERROR_NOT_SUPPORTED;
  current().load_lazily(reinterpret_cast<void*>(function));
  return as_result(current().launch(stream, reinterpret_cast<intptr_t>(argument) * 1000));
}

CUresult cuEventCreate(CUevent* event, unsigned) { return as_result(cudaEventCreate(event)); }
CUresult cuEventDestroy(CUevent event) { return as_result(cudaEventDestroy(event)); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return as_result(cudaEventRecord(event, stream)); }
CUresult cuEventQuery(CUevent event) { return as_result(cudaEventQuery(event)); }
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent last) {
  return as_result(cudaEventElapsedTime(milliseconds, first, last));
}

// Triton's timer imports these, and calls none.
#define NOT_MODELLED(name) \
  extern "C" CUresult name##_not_modelled() asm(#name); \
  CUresult name##_not_modelled() { return CUDA_ERROR_NOT_SUPPORTED; }
NOT_MODELLED(cuCtxGetLimit)
NOT_MODELLED(cuCtxSetCurrent)
NOT_MODELLED(cuCtxSetLimit)
NOT_MODELLED(cuFuncGetAttribute)
NOT_MODELLED(cuFuncSetAttribute)
NOT_MODELLED(cuFuncSetCacheConfig)
NOT_MODELLED(cuModuleGetFunction)
NOT_MODELLED(cuModuleLoadData)
NOT_MODELLED(cuModuleUnload)
NOT_MODELLED(cuPointerGetAttribute)

// These libraries carry a runtime of their own, which can't be stood in for. So they do not start.
constexpr int kNotInitialized = 1;
extern "C" int cublasCreate_v2(void*) { return kNotInitialized; }
extern "C" int cusolverDnCreate(void*) { return kNotInitialized; }
