// CUPTI's records of kernels, which torch's profiler reads.
#include <cupti.h>

#include "device.h"

#if CUDART_VERSION >= 13000
using Record = CUpti_ActivityKernel10;
#else
using Record = CUpti_ActivityKernel9;
#endif
using stand_in::now;

static bool is_tracing;
static uint8_t* buffer;
static size_t buffer_size, used_bytes;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static CUpti_TimestampCallbackFunc timestamp = [] {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return uint64_t(time.tv_sec * 1'000'000'000L + time.tv_nsec);
};

// One moment by our clock and by the reader's, whose unit is its own affair.
struct Moment {
  int64_t ours = now();
  uint64_t theirs = timestamp();
};
static Moment enabled;

static Moment this_moment() {
  for (;;) {
    if (const Moment moment; now() - moment.ours < 2000) return moment;  // nothing came between the two readings
  }
}

static void convert_times() {
  const Moment last = this_moment();
  const double rate = double(last.theirs - enabled.theirs) / (last.ours - enabled.ours);
  for (auto* record = reinterpret_cast<Record*>(buffer); record < reinterpret_cast<Record*>(buffer + used_bytes); ++record) {
    record->start = enabled.theirs + uint64_t((record->start - enabled.ours) * rate);
    record->end = enabled.theirs + uint64_t((record->end - enabled.ours) * rate);
  }
}

void stand_in::trace_kernel(const char* name, int device, int64_t start, int64_t end) {
  if (!is_tracing) return;
  Record record{};
  record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  record.name = name;
  record.deviceId = device;
  record.correlationId = used_bytes + 1;
  record.gridX = record.gridY = record.gridZ = record.blockX = record.blockY = record.blockZ = 1;
  record.start = start;
  record.end = end;
  size_t most_records;
  if (!buffer) request_buffer(&buffer, &buffer_size, &most_records);
  if (used_bytes + sizeof record > buffer_size) return;
  memcpy(buffer + used_bytes, &record, sizeof record);
  used_bytes += sizeof record;
}

static CUptiResult set_tracing(CUpti_ActivityKind kind, bool is_on) {
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) is_tracing = is_on;
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && is_on) enabled = this_moment();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return set_tracing(kind, true); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return set_tracing(kind, false); }

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc function) {
  timestamp = function;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t) {
  convert_times();
  if (buffer) complete_buffer(nullptr, 0, buffer, buffer_size, used_bytes);
  buffer = nullptr;
  used_bytes = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Record) : buffer;
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  *dropped = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc, void*) { return CUPTI_SUCCESS; }
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiEnableDomain(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t*) { return CUPTI_SUCCESS; }
CUptiResult cuptiFinalize() { return CUPTI_SUCCESS; }
