/* Notes every path that a build looks at. It is preloaded into each of the build's processes.
 *
 * Each event is one letter, a text and a zero byte, appended to LOG. watching.py names the letters, and defines HOME,
 * LOG, COMMAND_LOG, SEARCHING, SEEN, SEEN_SLOTS and SELF. The notes are made with bare system calls and without
 * allocating, since they are also made after vfork, and before a sanitizer has started.
 *
 * The processes of one compiler command also write to a log of their own, which the variable COMMAND_LOG names.
 *
 * For `record`, COMMANDS is defined too. No wrappers stand in front of that build's compilers, so the section on
 * commands below finds them, and gives each its log in that folder.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { FOUND = 'F', OPENED = 'O', ABSENT = 'A', TRIED = 'T', LISTED = 'L', SEARCHED = 'S', CREATED = 'C' };
enum { ESCAPED = 'E', VARIABLE = 'V', ASKED = 'Q', STARTED = 'R', ENDED = 'Z' };
enum { HEADER_BYTES = 4096, MOST_INTERPRETERS = 4, SEARCH_LIST_BYTES = 16384 };

/* ---- The log ---- */

/* Two tables of the hashes of recent events, shared by all processes, so that a log has each header once: one for the
 * build's log, and one for those of its commands. The first slot is set instead when an event could not be written. */
static volatile uint64_t *seen;

/* getenv, which is stood in for below. It calls nothing, since a sanitizer uses it before its own strlen is ready. */
static char *value_of(const char *name) {
  for (char **variable = environ; variable && *variable; variable++) {
    size_t length = 0;
    while (name[length] && name[length] == (*variable)[length]) length++;
    if (length && !name[length] && (*variable)[length] == '=') return *variable + length + 1;
  }
  return NULL;
}

static void append_to(const char *path, size_t table, const char *event) {
  uint64_t hash = 14695981039346656037u; /* FNV-1a */
  for (const char *letter = path; *letter; letter++) hash = (hash ^ (unsigned char)*letter) * 1099511628211u;
  size_t length = 0;
  for (; event[length]; length++) hash = (hash ^ (unsigned char)event[length]) * 1099511628211u;
  size_t slot = table * (SEEN_SLOTS / 2) + 1 + hash % (SEEN_SLOTS / 2 - 1);
  if (seen && seen[slot] == hash) return;
  long log = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CLOEXEC);
  int is_written = log >= 0 && syscall(SYS_write, log, event, length + 1) == (long)length + 1;
  if (log >= 0) syscall(SYS_close, log);
  if (seen && is_written) seen[slot] = hash;
  if (seen && !is_written) seen[0] = 1;
}

#ifdef COMMANDS
/* Whoever reads such a file, an archiver or a packer too, may be reusing an earlier build's work. */
static int is_built_code(const char *path) {
  const char *end = strrchr(path, '.');
  return end && (!strcmp(end, ".o") || !strcmp(end, ".a") || !strcmp(end, ".so") || strstr(path, ".so."));
}
#endif

static void append(const char *event) {
  const char *command_log = value_of(COMMAND_LOG);
  if (command_log) append_to(command_log, 1, event);
#ifndef COMMANDS
  if (event[0] != VARIABLE) append_to(LOG, 0, event);
#else
  if (event[0] == OPENED && is_built_code(event)) append_to(LOG, 0, event);
#endif
}

static int starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static void note_escape(const char *how, const char *name) {
  char event[PATH_MAX] = {ESCAPED};
  strcat(event, how);
  strncat(event, name, sizeof event - strlen(event) - 1);
  int saved = errno;
  append(event);
  errno = saved;
}

/* Writes the path of an open file, or of the working folder, and returns whether it has one. */
static int path_of(int descriptor, char *path) {
  if (descriptor == AT_FDCWD) return syscall(SYS_getcwd, path, PATH_MAX) > 0;
  char link[] = "/proc/self/fd/0000000000", *end = strchr(link, '0') + 1;
  for (int rest = descriptor / 10; rest > 0; rest /= 10) end++;
  *end = 0;
  do *--end = '0' + descriptor % 10; while ((descriptor /= 10) > 0);
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
  path[length > 0 ? length : 0] = 0;
  return path[0] == '/';
}

static void note(char kind, int folder, const char *name) {
  if (!name || strlen(name) >= PATH_MAX) return;
#ifdef COMMANDS
  if ((kind != OPENED && kind != CREATED) || !(value_of(COMMAND_LOG) || is_built_code(name))) return;
#endif
  int saved = errno;
  char event[2 * PATH_MAX + 2], *path = event + 1;
  event[0] = kind == LISTED && value_of(SEARCHING) ? SEARCHED : kind;
  path[0] = 0;
  if (name[0] == '/' || path_of(folder, path)) {
    if (name[0] != '/' && name[0]) strcat(path, "/");
    strcat(path, name);
    append(event);
    /* A link in the home may lead out of it, and be gone when the build ends. */
    if ((kind == FOUND || kind == OPENED || kind == LISTED) && starts_with(path, HOME "/")) {
      long file = syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
      if (file >= 0 && path_of(file, path)) append(event);
      if (file >= 0) syscall(SYS_close, file);
    }
  }
  errno = saved;
}

/* Notes a call that has just returned: as `kind` if it succeeded, and else by its errno. */
static void note_outcome(int succeeded, char kind, int folder, const char *name) {
  if (succeeded) note(kind, folder, name);
  else if (errno != EFAULT && name && name[0]) note(errno == ENOENT ? ABSENT : TRIED, folder, name);
}

static void note_lookup(int succeeded, int folder, const char *name) {
  if (name && name[0] && !(succeeded && value_of(SEARCHING))) note_outcome(succeeded, FOUND, folder, name);
}

static void note_open(int succeeded, int folder, const char *name, int flags) {
  if (succeeded && flags & (O_TRUNC | O_EXCL)) note(CREATED, folder, name);
  else if (!succeeded || (flags & O_ACCMODE) != O_WRONLY) note_outcome(succeeded, OPENED, folder, name);
}

static int flags_of(const char *mode) {
  if (mode[0] == 'w') return O_WRONLY | O_TRUNC;
  return mode[0] == 'a' && !strchr(mode, '+') ? O_WRONLY : O_RDONLY;
}

static const char *base_name(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

/* ---- Commands, for `record`. recording/events.py reads these events ---- */

#ifdef COMMANDS
/* Returns whether a list, with a space around each name, has a program: x86_64-linux-gnu-g++-12 is g++. */
static int is_among(const char *names, const char *program) {
  const char *name = base_name(program), *end = name + strlen(name), *start = end;
  while (start > name && strchr("0123456789.", start[-1])) start--;
  if (start > name && start[-1] == '-') end = start - 1;
  for (start = end; start > name && start[-1] != '-';) start--;
  char word[NAME_MAX + 3] = " ";
  strncat(word, start, end - start < NAME_MAX ? end - start : NAME_MAX);
  return end > start && strstr(names, strcat(word, " "));
}

static long long now(void) {
  struct timespec time;
  syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Notes a process, its folder, the variables that choose targets, and its words, with a unit separator between. */
static void note_command(const char *log, char kind, const char *program, char *const *words, char *const *variables) {
  size_t size = 3 * PATH_MAX + strlen(program);
  for (char *const *word = words; *word; word++) size += strlen(*word) + 1;
  for (char *const *each = variables; each && *each; each++) size += strlen(*each) + 1;
  char *event = (char *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
  if (event == MAP_FAILED) return;
  char *end = event + sprintf(event, "%c%ld\x1f%lld\x1f%s\x1f", kind, syscall(SYS_getpid), now(), program);
  if (path_of(AT_FDCWD, end)) end += strlen(end);
  *end++ = '\x1f';
  for (char *const *each = variables; each && *each; each++) {
    char name[NAME_MAX + 3] = " ";
    strncat(name, *each, strcspn(*each, "=") < NAME_MAX ? strcspn(*each, "=") : NAME_MAX);
    if (strstr(NOTED_VARIABLES, strcat(name, " "))) end = stpcpy(stpcpy(end, *each), "\x1e");
  }
  for (char *const *word = words; *word; word++) end = stpcpy(stpcpy(end, "\x1f"), *word);
  append_to(log, 0, event);
  syscall(SYS_munmap, event, size);
}

/* Notes that the build asks for a compile. A cache may answer, or a compiler that this library does not get into. */
static void note_request(const char *program, char *const *words, char *const *variables) {
  int saved = errno, exists = !strchr(program, '/') || syscall(SYS_faccessat, AT_FDCWD, program, X_OK) == 0;
  if (exists && words && !value_of(COMMAND_LOG) && (is_among(COMPILERS, program) || is_among(LAUNCHERS, program)))
    note_command(LOG, ASKED, program, words, variables);
  errno = saved;
}

/* In KiB. getrusage would count the program that this process ran before, such as the build tool. */
static long own_peak_memory(void) {
  char status[4096] = "", *field;
  long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  syscall(SYS_read, file, status, sizeof status - 1);
  syscall(SYS_close, file);
  long size = 0;
  for (field = strstr(status, "VmHWM:"); field && *field && *field != 'k'; field++)
    if (*field >= '0' && *field <= '9') size = size * 10 + *field - '0';
  return size;
}

static void note_end(int code, void *unused) {
  if (!value_of(COMMAND_LOG)) return;
  struct rusage used[2];
  long long microseconds[2];
  for (int whose = 0; whose < 2; whose++) {
    syscall(SYS_getrusage, whose ? RUSAGE_CHILDREN : RUSAGE_SELF, &used[whose]);
    microseconds[whose] = (used[whose].ru_utime.tv_sec + used[whose].ru_stime.tv_sec) * 1000000LL;
    microseconds[whose] += used[whose].ru_utime.tv_usec + used[whose].ru_stime.tv_usec;
  }
  long own = own_peak_memory();
  char event[160];
  sprintf(event, "%c%ld %lld %d %lld %lld %ld", ENDED, syscall(SYS_getpid), now(), code & 255, microseconds[0],
          microseconds[1], own > used[1].ru_maxrss ? own : used[1].ru_maxrss);
  append(event);
}

/* A compiler that is no part of another's command starts a log, which all that it starts will write to. */
static void note_start(const char *program, char *const *words) {
  if (!value_of(COMMAND_LOG) && is_among(COMPILERS, program)) {
    char log[PATH_MAX];
    snprintf(log, sizeof log, "%s/%lld-%ld", COMMANDS, now(), syscall(SYS_getpid));
    long file = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return;
    syscall(SYS_close, file);
    /* A copy of the list of variables, which is never freed. setenv may be a program's own, as it is bash's. */
    size_t count = 0;
    while (environ && environ[count]) count++;
    char **variables = calloc(count + 2, sizeof *variables);
    if (!variables || asprintf(variables, "%s=%s", COMMAND_LOG, log) < 0) return;
    memcpy(variables + 1, environ, count * sizeof *variables);
    environ = variables;
  }
  if (!value_of(COMMAND_LOG)) return;
  note_command(value_of(COMMAND_LOG), STARTED, program, words, environ);
  on_exit(note_end, NULL);
}
#else
#define note_request(program, words, variables)
#define note_end(code, unused)
#define note_start(program, words)
#endif

/* ---- Programs and libraries ---- */

/* Returns whether the loader will put this library into a program, and the program reaches files through libc. */
static int can_be_watched(const char *program, int interpreters_left) {
  union { ElfW(Ehdr) elf; char text[HEADER_BYTES + 1]; } head = {0};
  long file = syscall(SYS_openat, AT_FDCWD, program, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return errno == ENOENT;
  syscall(SYS_read, file, head.text, HEADER_BYTES);
  syscall(SYS_close, file);
  if (starts_with(head.text, "#!")) {
    char *interpreter = head.text + strspn(head.text, "#! \t");
    interpreter[strcspn(interpreter, " \t\n")] = 0;
    note(TRIED, AT_FDCWD, interpreter);
    return interpreters_left > 0 && can_be_watched(interpreter, interpreters_left - 1);
  }
  if (!starts_with(head.text, ELFMAG)) return 1; /* a shell will run it, or nothing will */
  static const char go_note[] = "\4\0\0\0Go\0"; /* Go makes its own system calls */
  if (head.elf.e_ident[EI_CLASS] != ELFCLASS64 || memmem(head.text, HEADER_BYTES, go_note, sizeof go_note)) return 0;
  if (head.elf.e_phoff > HEADER_BYTES || head.elf.e_phoff + head.elf.e_phnum * sizeof(ElfW(Phdr)) > HEADER_BYTES) return 0;
  ElfW(Phdr) *segments = (ElfW(Phdr) *)(head.text + head.elf.e_phoff);
  for (int index = 0; index < head.elf.e_phnum; index++)
    if (segments[index].p_type == PT_INTERP) return 1;
  return starts_with(base_name(program), "ld-"); /* the loader itself, as ldd starts it */
}

static int keeps_watcher(char *const *variables) {
  for (; variables && *variables; variables++)
    if (starts_with(*variables, "LD_PRELOAD=") && strstr(*variables, SELF)) return 1;
  return 0;
}

/* Notes a program that is about to be started, and returns whether there is one. */
static int note_program(const char *program, char *const *variables) {
#ifdef COMMANDS
  return 1;
#endif
  int saved = errno, exists = syscall(SYS_faccessat, AT_FDCWD, program, X_OK) == 0;
  note_lookup(exists, AT_FDCWD, program);
  /* Python asks ldconfig where libraries are. It reads only the loader's cache, which is always noted. */
  if (exists && !starts_with(base_name(program), "ldconfig")) {
    if (!keeps_watcher(variables)) note_escape("it cleared the environment of ", program);
    else if (!can_be_watched(program, MOST_INTERPRETERS)) note_escape("it ran a static program, ", program);
  }
  errno = saved;
  return exists;
}

static int join(char *path, const char *folder, size_t length, const char *name) {
  if (length + strlen(name) + sizeof "/" > PATH_MAX) return 0;
  path[0] = 0;
  strncat(path, folder, length);
  if (length) strcat(path, "/");
  strcat(path, name);
  return 1;
}

static void note_program_on_path(const char *name, char *const *variables) {
  if (strchr(name, '/')) {
    note_program(name, variables);
    return;
  }
  char program[PATH_MAX];
  for (const char *folder = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";; folder++) {
    size_t length = strcspn(folder, ":");
    if (join(program, folder, length, name) && note_program(program, variables)) return;
    folder += length;
    if (!*folder) return;
  }
}

/* The folders in which the loader looks for this program's libraries. */
static union { Dl_serinfo list; char room[SEARCH_LIST_BYTES]; } search;

/* Notes the loaded libraries, and the places where another of the same name would have been taken first. */
static void note_libraries(void) {
  char path[PATH_MAX];
  for (struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
    if (!strchr(library->l_name, '/') || strcmp(library->l_name, SELF) == 0) continue;
    note(FOUND, AT_FDCWD, library->l_name);
    Dl_serpath *folders = search.list.dls_serpath;
    for (unsigned index = 0; index < search.list.dls_cnt; index++) {
      if (!join(path, folders[index].dls_name, strlen(folders[index].dls_name), base_name(library->l_name))) continue;
      if (strcmp(path, library->l_name) == 0) break;
      note(TRIED, AT_FDCWD, path);
    }
  }
}

__attribute__((constructor)) static void start(int count, char **words) {
  int saved = errno;
  long file = syscall(SYS_openat, AT_FDCWD, SEEN, O_RDWR | O_CLOEXEC);
  if (file >= 0) {
    long table = syscall(SYS_mmap, NULL, SEEN_SLOTS * sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0L);
    if (table != -1) seen = (uint64_t *)table;
    syscall(SYS_close, file);
  }
  char program[PATH_MAX] = "";
  if (syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1) > 0) note(FOUND, AT_FDCWD, program);
  note_start(program, words);
  Dl_serinfo size;
  if (dlinfo(_r_debug.r_map, RTLD_DI_SERINFOSIZE, &size) == 0 && size.dls_size <= sizeof search) {
    search.list = size;
    dlinfo(_r_debug.r_map, RTLD_DI_SERINFO, &search.list);
  } else {
    note_escape("too many folders are searched for the libraries of ", program);
  }
  note_libraries();
  errno = saved;
}

/* dlopen cannot be stood in for, since it searches by who calls it. So what it loaded is noted at the end. */
__attribute__((destructor)) static void finish(void) { note_libraries(); }

/* AddressSanitizer otherwise refuses to start behind a preloaded library. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* ---- The functions of libc that are stood in for ---- */

/* Each has a name of its own in C, and libc's name only in the library, so that no header's declaration matters. */
#define STAND_IN(type, name, parameters) \
  type watch_##name parameters __asm__(#name); \
  type watch_##name parameters
#define REAL(name) ({ \
  static __typeof__(watch_##name) *real; \
  if (!real) real = dlsym(RTLD_NEXT, #name); \
  real; })
#define AFTER(type, name, parameters, arguments, noting) \
  STAND_IN(type, name, parameters) { type result = REAL(name) arguments; noting; return result; }
#define BEFORE(type, name, parameters, arguments, noting) \
  STAND_IN(type, name, parameters) { noting; return REAL(name) arguments; }

typedef const char *Text;
typedef char *const *Texts;

static char *note_variable(Text name) {
#ifdef COMMANDS
  return value_of(name);
#endif
  if (value_of(COMMAND_LOG)) {
    char event[NAME_MAX + 2];
    size_t length = 0;
    for (; name[length] && length < NAME_MAX; length++) event[length + 1] = name[length];
    event[0] = VARIABLE;
    event[length + 1] = 0;
    int saved = errno;
    append(event);
    errno = saved;
  }
  return value_of(name);
}
STAND_IN(char *, getenv, (Text name)) { return note_variable(name); }
STAND_IN(char *, secure_getenv, (Text name)) { return note_variable(name); }

#define OPEN(name, parameters, arguments, folder) \
  STAND_IN(int, name, parameters) { \
    va_list rest; \
    va_start(rest, flags); \
    int mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0; \
    va_end(rest); \
    int result = REAL(name) arguments; \
    note_open(result >= 0, folder, path, flags); \
    return result; \
  }
#define OPENS(suffix) \
  OPEN(open##suffix, (Text path, int flags, ...), (path, flags, mode), AT_FDCWD) \
  OPEN(openat##suffix, (int at, Text path, int flags, ...), (at, path, flags, mode), at) \
  AFTER(int, __open##suffix##_2, (Text path, int flags), (path, flags), note_open(result >= 0, AT_FDCWD, path, flags)) \
  AFTER(int, __openat##suffix##_2, (int at, Text path, int flags), (at, path, flags), \
        note_open(result >= 0, at, path, flags)) \
  AFTER(int, creat##suffix, (Text path, int mode), (path, mode), note_open(result >= 0, AT_FDCWD, path, O_TRUNC)) \
  AFTER(void *, fopen##suffix, (Text path, Text mode), (path, mode), \
        note_open(result != NULL, AT_FDCWD, path, flags_of(mode))) \
  AFTER(void *, freopen##suffix, (Text path, Text mode, void *file), (path, mode, file), \
        note_open(result != NULL, AT_FDCWD, path, flags_of(mode)))
OPENS()
OPENS(64)

#define LOOKS(name, parameters, arguments, folder) \
  AFTER(int, name, parameters, arguments, note_lookup(result >= 0, folder, path))

/* Programs built for a glibc before 2.33 call __xstat, which dlsym cannot find in a later one. */
static int status_of(int at, Text path, void *status, int flags) {
  int result = syscall(SYS_newfstatat, at, path, status, flags);
  note_lookup(result == 0, at, path);
  return result;
}
#define STATS(suffix) \
  LOOKS(stat##suffix, (Text path, void *status), (path, status), AT_FDCWD) \
  LOOKS(lstat##suffix, (Text path, void *status), (path, status), AT_FDCWD) \
  LOOKS(fstatat##suffix, (int at, Text path, void *status, int flags), (at, path, status, flags), at) \
  STAND_IN(int, __xstat##suffix, (int version, Text path, void *status)) { \
    return status_of(AT_FDCWD, path, status, 0); \
  } \
  STAND_IN(int, __lxstat##suffix, (int version, Text path, void *status)) { \
    return status_of(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW); \
  } \
  STAND_IN(int, __fxstatat##suffix, (int version, int at, Text path, void *status, int flags)) { \
    return status_of(at, path, status, flags); \
  }
STATS()
STATS(64)
LOOKS(statx, (int at, Text path, int flags, unsigned mask, void *status), (at, path, flags, mask, status), at)
LOOKS(access, (Text path, int mode), (path, mode), AT_FDCWD)
LOOKS(eaccess, (Text path, int mode), (path, mode), AT_FDCWD)
LOOKS(euidaccess, (Text path, int mode), (path, mode), AT_FDCWD)
LOOKS(faccessat, (int at, Text path, int mode, int flags), (at, path, mode, flags), at)
BEFORE(int, chdir, (Text path), (path), note(TRIED, AT_FDCWD, path))
AFTER(ssize_t, readlink, (Text path, char *to, size_t size), (path, to, size), note_lookup(result >= 0, AT_FDCWD, path))
AFTER(ssize_t, readlinkat, (int at, Text path, char *to, size_t size), (at, path, to, size),
      note_lookup(result >= 0, at, path))
AFTER(char *, realpath, (Text path, char *to), (path, to), note_lookup(result != NULL, AT_FDCWD, path))
AFTER(char *, __realpath_chk, (Text path, char *to, size_t size), (path, to, size),
      note_lookup(result != NULL, AT_FDCWD, path))
AFTER(char *, canonicalize_file_name, (Text path), (path), note_lookup(result != NULL, AT_FDCWD, path))
BEFORE(int, posix_spawn_file_actions_addopen, (void *actions, int file, Text path, int flags, int mode),
       (actions, file, path, flags, mode), if ((flags & O_ACCMODE) != O_WRONLY) note(TRIED, AT_FDCWD, path))

AFTER(void *, opendir, (Text path), (path), note_outcome(result != NULL, LISTED, AT_FDCWD, path))
BEFORE(void *, fdopendir, (int folder), (folder), note(LISTED, folder, ""))

/* glob and the walkers list folders from inside libc. glob can be handed the functions to do that with. */
static int glob_stat(Text path, void *status) { return status_of(AT_FDCWD, path, status, 0); }
static int glob_lstat(Text path, void *status) { return status_of(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW); }
#define LISTS(suffix) \
  AFTER(int, scandir##suffix, (Text path, void *list, void *filter, void *order), (path, list, filter, order), \
        note_outcome(result >= 0, LISTED, AT_FDCWD, path)) \
  BEFORE(int, ftw##suffix, (Text path, void *visit, int most), (path, visit, most), \
         note_escape("it walked the folder ", path)) \
  BEFORE(int, nftw##suffix, (Text path, void *visit, int most, int flags), (path, visit, most, flags), \
         note_escape("it walked the folder ", path)) \
  STAND_IN(int, glob##suffix, (Text pattern, int flags, void *on_error, glob_t *found)) { \
    if (!(flags & GLOB_ALTDIRFUNC)) { \
      found->gl_opendir = watch_opendir; \
      found->gl_readdir = (void *)readdir; \
      found->gl_closedir = (void *)closedir; \
      found->gl_stat = (void *)glob_stat; \
      found->gl_lstat = (void *)glob_lstat; \
    } \
    return REAL(glob##suffix)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found); \
  }
LISTS()
LISTS(64)

#define CREATES(name, parameters, arguments, folder) \
  AFTER(int, name, parameters, arguments, if (result >= 0) note(CREATED, folder, path))
#define TEMPORARIES(suffix) \
  CREATES(mkstemp##suffix, (char *path), (path), AT_FDCWD) \
  CREATES(mkstemps##suffix, (char *path, int kept), (path, kept), AT_FDCWD) \
  CREATES(mkostemp##suffix, (char *path, int flags), (path, flags), AT_FDCWD) \
  CREATES(mkostemps##suffix, (char *path, int kept, int flags), (path, kept, flags), AT_FDCWD)
TEMPORARIES()
TEMPORARIES(64)
AFTER(char *, mkdtemp, (char *path), (path), note(CREATED, AT_FDCWD, result))
CREATES(mkdir, (Text path, int mode), (path, mode), AT_FDCWD)
CREATES(mkdirat, (int at, Text path, int mode), (at, path, mode), at)
CREATES(mkfifo, (Text path, int mode), (path, mode), AT_FDCWD)
CREATES(symlink, (Text target, Text path), (target, path), AT_FDCWD)
CREATES(symlinkat, (Text target, int at, Text path), (target, at, path), at)

/* A file that gets a new name is read under the old one. */
#define NAMES(name, parameters, arguments, old_folder, folder) \
  AFTER(int, name, parameters, arguments, \
        note_lookup(result == 0, old_folder, old); if (result == 0) note(CREATED, folder, path))
NAMES(link, (Text old, Text path), (old, path), AT_FDCWD, AT_FDCWD)
NAMES(linkat, (int from, Text old, int at, Text path, int flags), (from, old, at, path, flags), from, at)
NAMES(rename, (Text old, Text path), (old, path), AT_FDCWD, AT_FDCWD)
NAMES(renameat, (int from, Text old, int at, Text path), (from, old, at, path), from, at)
NAMES(renameat2, (int from, Text old, int at, Text path, unsigned flags), (from, old, at, path, flags), from, at)

BEFORE(int, execve, (Text path, Texts words, Texts variables), (path, words, variables),
       note_libraries(); note_program(path, variables); note_request(path, words, variables))
BEFORE(int, execvpe, (Text name, Texts words, Texts variables), (name, words, variables),
       note_libraries(); note_program_on_path(name, variables); note_request(name, words, variables))
STAND_IN(int, execv, (Text path, Texts words)) { return watch_execve(path, words, environ); }
STAND_IN(int, execvp, (Text name, Texts words)) { return watch_execvpe(name, words, environ); }
BEFORE(int, fexecve, (int file, Texts words, Texts variables), (file, words, variables),
       note_escape("it ran a program without naming it", ""))
BEFORE(int, posix_spawn, (void *pid, Text path, void *actions, void *settings, Texts words, Texts variables),
       (pid, path, actions, settings, words, variables),
       note_program(path, variables); note_request(path, words, variables))
BEFORE(int, posix_spawnp, (void *pid, Text name, void *actions, void *settings, Texts words, Texts variables),
       (pid, name, actions, settings, words, variables),
       note_program_on_path(name, variables); note_request(name, words, variables))
BEFORE(int, system, (Text command), (command), note_program("/bin/sh", environ))
BEFORE(void *, popen, (Text command, Text mode), (command, mode), note_program("/bin/sh", environ))

#define EXEC_WITH_LIST(name, execute, variables) \
  STAND_IN(int, name, (Text path, char *first, ...)) { \
    va_list rest; \
    size_t count = 0; \
    va_start(rest, first); \
    for (char *word = first; word; word = va_arg(rest, char *)) count++; \
    va_end(rest); \
    char *words[count + 1]; \
    words[0] = first; \
    va_start(rest, first); \
    for (size_t index = 1; index <= count; index++) words[index] = va_arg(rest, char *); \
    Texts chosen = variables; \
    va_end(rest); \
    return execute(path, words, chosen); \
  }
EXEC_WITH_LIST(execl, watch_execve, environ)
EXEC_WITH_LIST(execlp, watch_execvpe, environ)
EXEC_WITH_LIST(execle, watch_execve, va_arg(rest, Texts))

BEFORE(int, dlclose, (void *library), (library), note_libraries())
STAND_IN(void, _exit, (int code)) {
  note_libraries();
  note_end(code, NULL);
  REAL(_exit)(code);
}
STAND_IN(void, _Exit, (int code)) { watch__exit(code); }

/* A download that failed shapes a build as much as one that worked. A local server counts only if it answered. */
static void note_connection(int succeeded, const struct sockaddr *address) {
  if (!address) return;
  if (address->sa_family == AF_INET || address->sa_family == AF_INET6) note_escape("it used the network", "");
  if (address->sa_family == AF_UNIX && succeeded) note_escape("it talked to a server on this machine", "");
}
AFTER(int, connect, (int file, const struct sockaddr *address, socklen_t size), (file, address, size),
      note_connection(result == 0, address))
BEFORE(int, getaddrinfo, (Text host, Text service, void *hints, void *found), (host, service, hints, found),
       note_escape("it used the network", ""))
