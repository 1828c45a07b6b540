// NVML's clocks. A GPU with a power cap slows its clock only while it works. A handle is a board's number, plus one.
#include "machine.h"

using namespace stand_in;

static bool is_working(intptr_t handle) {
  for (const Tenant& tenant : tenants_of(handle - 1)) {
    if (tenant.busy_until > now() - 20'000'000) return true;
  }
  return false;
}

template <typename Place, typename Value>
static int give(Place* place, Value value) {
  *place = value;
  return 0;
}

extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlInit() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return give(count, setting("gpus")); }

int nvmlDeviceGetHandleByUUID(const char* uuid, intptr_t* handle) {
  constexpr int kNotFound = 6;
  for (int board = 0; board < setting("gpus"); ++board) {
    if (uuid_of(board) == uuid) return give(handle, board + 1);
  }
  return kNotFound;
}

int nvmlDeviceGetClockInfo(intptr_t handle, int which, unsigned* megahertz) {
  constexpr int kMemory = 2;
  return give(megahertz, which == kMemory ? 2600 : !is_working(handle) ? 300 : setting("power_cap") ? 1200 : 2000);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t handle, unsigned long long* reasons) {
  constexpr int kIdle = 0x1, kPowerCap = 0x4;
  return give(reasons, !is_working(handle) ? kIdle : setting("power_cap") ? kPowerCap : 0);
}
}
