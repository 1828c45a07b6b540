// libcudart's devices, memory, streams and events. A function that is not here reaches the real library, and fails.
#include "device.h"

using namespace stand_in;

static thread_local cudaError_t last_error = cudaSuccess;

cudaError_t stand_in::noted(cudaError_t error) {
  if (error) last_error = error;
  return error;
}

static cudaError_t start() {
  if (setting("cuda") / 1000 < CUDART_VERSION / 1000) return noted(cudaErrorInsufficientDriver);
  return noted(devices().empty() ? cudaErrorNoDevice : cudaSuccess);
}

template <typename Place, typename Value>
static cudaError_t give(Place* place, Value value) {
  *place = value;
  return cudaSuccess;
}

static int64_t& time_of(cudaEvent_t event) { return reinterpret_cast<Event*>(event)->time; }
static cudaError_t query(int64_t time) { return now() < time ? cudaErrorNotReady : noted(current().enter()); }
static int64_t time_to_move(size_t bytes) { return 1000 + bytes / 200; }

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  if (error != cudaErrorIllegalAddress) last_error = cudaSuccess;
  return error;
}
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t error) { return error_text(error); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, setting("cuda")); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }

extern "C" cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                                        unsigned long long, cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (result) *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) { return start() ?: give(count, devices().size()); }
cudaError_t cudaGetDevice(int* number) { return start() ?: give(number, current_number); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { return give(value, attribute(which)); }
cudaError_t cudaDeviceSynchronize() { return start() ?: noted(current().synchronize()); }

cudaError_t cudaSetDevice(int number) {
  if (const cudaError_t error = start()) return error;
  if (number >= static_cast<int>(devices().size())) return noted(cudaErrorInvalidDevice);
  current_number = number;
  return noted(current().enter());
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* facts, int number) {
  if (const cudaError_t error = start()) return error;
  *facts = {};
  strcpy(facts->name, name_of(devices()[number].board).c_str());
  memset(facts->uuid.bytes, uuid_byte(devices()[number].board), sizeof facts->uuid.bytes);
  facts->major = attribute(cudaDevAttrComputeCapabilityMajor);
  facts->minor = attribute(cudaDevAttrComputeCapabilityMinor);
  facts->totalGlobalMem = setting("memory");
  facts->l2CacheSize = kL2Bytes;
  facts->multiProcessorCount = 100;
  facts->warpSize = 32;
  facts->maxThreadsPerBlock = kMostThreads;
  facts->maxThreadsPerMultiProcessor = 2048;
  facts->sharedMemPerBlock = 48 << 10;
  std::fill_n(facts->maxThreadsDim, 3, kMostThreads);
  std::fill_n(facts->maxGridSize, 3, INT32_MAX);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t size) { return start() ?: noted(current().allocate(address, size)); }

cudaError_t cudaFree(void* address) {
  const cudaError_t error = cudaDeviceSynchronize();
  for (Device& device : devices()) {
    if (auto block = device.blocks.extract(address)) {
      munmap(address, block.mapped());
      device.tenant->bytes -= block.mapped();
    }
  }
  return error;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = current().free_bytes();
  return give(total, setting("memory"));
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) { return give(address, malloc(size)); }

cudaError_t cudaMemsetAsync(void*, int, size_t size, cudaStream_t stream) {
  return noted(current().launch(stream, time_to_move(size)));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind != cudaMemcpyDeviceToDevice) memmove(to, from, size);
  return noted(current().launch(stream, time_to_move(size)));
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, size, kind, nullptr) ?: cudaStreamSynchronize(nullptr);
}

cudaError_t cudaDeviceReset() {
  current().reset();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  *stream = cudaStream_t(new char);
  if (!(flags & cudaStreamNonBlocking)) current().blocking_streams.insert(*stream);
  return cudaSuccess;
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* most) { return give(least, 0) ?: give(most, -1); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return noted(current().wait_for(current().busy_until(stream))); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(current().busy_until(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return give(&current().busy_until(stream), std::max(current().busy_until(stream), time_of(event)));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return give(status, cudaStreamCaptureStatusNone);
}
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, size_t*) {
#endif
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaEventCreate(cudaEvent_t* event) { return give(event, cudaEvent_t(new Event)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete reinterpret_cast<Event*>(event);
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return noted(current().enter()) ?: give(&time_of(event), current().next_start(stream));
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return query(time_of(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return noted(current().wait_for(time_of(event))); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t last) {
  constexpr int kTick = 500;  // the documented resolution
  return cudaEventQuery(last) ?: give(milliseconds, (time_of(last) / kTick - time_of(first) / kTick) * kTick / 1e6f);
}
