// The made-up machine: its settings, and what its processes hold on each GPU.
// All of it is in the folder of the library or program, so each test has a machine of its own.
#pragma once

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace stand_in {

inline int64_t now() {  // in nanoseconds, like all times here
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000L + time.tv_nsec;
}

inline const std::string& folder() {
  static const auto* found = [] {
    Dl_info self;
    dladdr(reinterpret_cast<void*>(&folder), &self);
    char path[4096];
    const bool is_library = strstr(self.dli_fname, ".so");
    const std::string file = realpath(is_library ? self.dli_fname : "/proc/self/exe", path);
    return new std::string(file.substr(0, file.rfind('/')));
  }();
  return *found;
}

// The file `settings` has a name and a number on each line.
inline int64_t setting(const std::string& name) {
  static const auto* values = [] {
    auto* read = new std::map<std::string, int64_t>;
    FILE* file = fopen((folder() + "/settings").c_str(), "r");
    char key[64];
    for (long value; fscanf(file, "%63s %ld", key, &value) == 2;) (*read)[key] = value;
    fclose(file);
    return read;
  }();
  return values->at(name);
}

// Add a line to the file `log`, for a test to count.
inline void note(const std::string& line) {
  static const int file = open((folder() + "/log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (write(file, (line + "\n").c_str(), line.size() + 1) < 0) abort();
}

// A board is a GPU by its place on the bus, which is nvidia-smi's order. Every byte of its UUID is the same.
inline unsigned char uuid_byte(int board) { return 0xa0 + board; }

inline std::string uuid_of(int board) {
  std::string text = "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  for (size_t at; (at = text.find("xx")) != std::string::npos;) text.replace(at, 2, "a" + std::to_string(board));
  return text;
}

inline std::string name_of(int board) { return "Stand-in " + std::to_string(board); }

// One process's context on a board. Its file is locked for as long as the process lives.
struct Tenant {
  int board, pid;
  int64_t bytes, busy_until;
};

inline std::vector<Tenant> tenants_of(int board) {
  std::vector<Tenant> found;
  DIR* files = opendir((folder() + "/tenants").c_str());
  while (const dirent* entry = readdir(files)) {
    const int file = openat(dirfd(files), entry->d_name, O_RDONLY | O_CLOEXEC);
    Tenant tenant;
    const bool is_alive = entry->d_name[0] != '.' && flock(file, LOCK_SH | LOCK_NB);
    if (is_alive && read(file, &tenant, sizeof tenant) == sizeof tenant && tenant.board == board) found.push_back(tenant);
    close(file);
  }
  closedir(files);
  return found;
}

inline Tenant* move_in(int board) {
  const std::string path = folder() + "/tenants/" + std::to_string(getpid()) + "-" + std::to_string(board);
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  const Tenant tenant{board, getpid(), 0, 0};
  if (write(file, &tenant, sizeof tenant) != sizeof tenant || flock(file, LOCK_EX)) abort();
  return static_cast<Tenant*>(mmap(nullptr, sizeof tenant, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

// Held while a process decides whether there is room for it, or for its memory.
class MachineLock {
 public:
  MachineLock() : file_(open((folder() + "/settings").c_str(), O_RDONLY | O_CLOEXEC)) { flock(file_, LOCK_EX); }
  ~MachineLock() { close(file_); }

 private:
  int file_;
};

}  // namespace stand_in
