// One process's view of a GPU. Work computes nothing: it only keeps a stream busy until some time.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <deque>
#include <set>
#include <sstream>

#include "machine.h"

namespace stand_in {

constexpr int kL2Bytes = 4 << 20;
constexpr int kCyclesPerNanosecond = 2;
constexpr int kMostThreads = 1024;
constexpr size_t kQueueLength = 1024;  // a launch waits while this many are ahead of it

inline void wait_until(int64_t time) {
  if (const int64_t far = time - now() - 2'000'000; far > 0) usleep(far / 1000);
  while (now() < time) {
  }
}

struct Event {
  int64_t time = 0;
};

struct Device {
  int board;
  Tenant* tenant = nullptr;  // once there is a context
  std::map<void*, int64_t> streams;  // until when each is busy
  std::set<void*> blocking_streams;  // those that wait for the default stream, and that it waits for
  std::set<const void*> loaded_kernels;
  unsigned long long resets = 0;
  bool is_destroyed = false;  // by a reset, until the runtime makes the context again
  std::deque<int64_t> queued;
  std::map<void*, size_t> blocks;
  int64_t fails_at = INT64_MAX;  // from then on every call fails, for good

  // Make the context if there is none, and return what any call would.
  cudaError_t enter() {
    if (!tenant) {
      MachineLock lock;
      if (setting("exclusive") && !tenants_of(board).empty()) return cudaErrorDevicesUnavailable;
      tenant = move_in(board);
    }
    is_destroyed = false;
    return now() >= fails_at ? cudaErrorIllegalAddress : cudaSuccess;
  }

  int64_t& busy_until(void* stream) { return streams[stream == cudaStreamLegacy ? nullptr : stream]; }

  int64_t next_start(void* stream) {
    int64_t start = std::max(now(), busy_until(stream));
    const bool is_default = !stream || stream == cudaStreamLegacy;
    for (void* other : blocking_streams) {
      if (is_default || other == stream) start = std::max({start, busy_until(other), busy_until(nullptr)});
    }
    return start;
  }

  // A kernel is loaded at its first launch, which waits for the GPU and takes the host a while.
  void load_lazily(const void* kernel) {
    if (!loaded_kernels.insert(kernel).second) return;
    synchronize();
    wait_until(now() + setting("load_ns"));
  }

  void reset() {
    for (const auto& [address, size] : blocks) munmap(address, size);
    blocks.clear();
    loaded_kernels.clear();
    if (tenant) tenant->bytes = 0;
    is_destroyed = true;
    ++resets;
  }

  // Pay for a launch, and queue work that takes this long.
  cudaError_t launch(void* stream, int64_t duration) {
    if (const cudaError_t error = enter()) return error;
    static const int64_t cost = setting("launch_ns");
    wait_until(now() + cost);
    if (queued.size() == kQueueLength) {
      wait_until(queued.front());
      queued.pop_front();
    }
    const int64_t end = next_start(stream) + duration;
    queued.push_back(busy_until(stream) = end);
    tenant->busy_until = std::max(tenant->busy_until, end);
    return cudaSuccess;
  }

  cudaError_t wait_for(int64_t time) {
    wait_until(time);
    return enter();
  }

  cudaError_t synchronize() { return wait_for(tenant ? tenant->busy_until : 0); }

  int64_t free_bytes() const {
    int64_t bytes = setting("memory");
    for (const Tenant& each : tenants_of(board)) bytes -= each.bytes;
    return bytes;
  }

  cudaError_t allocate(void** address, size_t size) {
    if (const cudaError_t error = enter()) return error;
    MachineLock lock;
    if (static_cast<int64_t>(size) > free_bytes()) return cudaErrorMemoryAllocation;
    blocks[*address = map_ones(size)] = size;
    tenant->bytes += size;
    return cudaSuccess;
  }

  // New memory holds anything. Here each byte is 1, so that a check which no kernel computed reads "true".
  static void* map_ones(size_t size) {
    constexpr size_t kPiece = 2 << 20;
    static const int ones = [] {
      const int file = memfd_create("ones", MFD_CLOEXEC);
      if (write(file, std::string(kPiece, 1).data(), kPiece) != kPiece) abort();
      return file;
    }();
    char* start = static_cast<char*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (size_t at = 0; at < size; at += kPiece) {
      mmap(start + at, std::min(kPiece, size - at), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, ones, 0);
    }
    return start;
  }
};

// The GPUs that CUDA_VISIBLE_DEVICES allows. CUDA puts the fastest first, and here that is the last on the bus.
inline std::vector<Device>& devices() {
  static auto* visible = [] {
    auto* found = new std::vector<Device>;
    const int count = setting("gpus");
    const char* chosen = getenv("CUDA_VISIBLE_DEVICES");
    for (int number = 0; number < count && !chosen; ++number) found->push_back({count - 1 - number});
    std::istringstream names(chosen ? chosen : "");
    for (std::string name; std::getline(names, name, ',');) {
      for (int board = 0; board < count; ++board) {
        if (name == uuid_of(board) || name == std::to_string(count - 1 - board)) found->push_back({board});
      }
    }
    return found;
  }();
  return *visible;
}

inline thread_local int current_number = 0;
inline Device& current() { return devices().at(current_number); }

// The runtime and the driver number their attributes alike.
inline int attribute(int which) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return setting("arch") / 10;
    case cudaDevAttrComputeCapabilityMinor: return setting("arch") % 10;
    case cudaDevAttrComputeMode: return setting("exclusive") ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    case cudaDevAttrL2CacheSize: return kL2Bytes;
    case cudaDevAttrClockRate: return kCyclesPerNanosecond * 1'000'000;
    case cudaDevAttrMaxThreadsPerBlock: return kMostThreads;
    default: return 0;
  }
}

inline const char* error_text(int error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver: return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorDevicesUnavailable: return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorNoKernelImageForDevice: return "no kernel image is available for execution on the device";
    case cudaErrorUnsupportedPtxVersion: return "the provided PTX was compiled with an unsupported toolchain.";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorContextIsDestroyed: return "context is destroyed";
    default: return "unknown error";
  }
}

// Keep an error for cudaGetLastError, and return it.
cudaError_t noted(cudaError_t error);
void trace_kernel(const char* name, int device, int64_t start, int64_t end);

}  // namespace stand_in
