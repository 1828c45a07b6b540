/* Stands in for a compiler. It asks the build's server what to do, so that no Python has to start for a compile.
 *
 * The compiler itself is started here, and so has the build's own limits, signals and open files. server.py defines
 * ADDRESS, and caller.py says what the messages mean. A message is its length, and then texts that each end in a zero.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { FILES = 4 }; /* the three streams, and the working folder */
static int server;

static void fail(const char *what) {
  fprintf(stderr, "buildmatrix: %s: %s\n", what, strerror(errno));
  exit(127);
}

static void send_message(const char *texts, uint32_t size, const int *files) {
  union { struct cmsghdr header; char room[CMSG_SPACE(FILES * sizeof(int))]; } control = {0};
  struct iovec length = {&size, sizeof size};
  struct msghdr message = {.msg_iov = &length, .msg_iovlen = 1};
  if (files) {
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(FILES * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), files, FILES * sizeof(int));
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
  }
  if (sendmsg(server, &message, MSG_NOSIGNAL) < 0) fail("the compiler's wrapper cannot reach its server");
  for (ssize_t sent; size; texts += sent, size -= sent)
    if ((sent = send(server, texts, size, MSG_NOSIGNAL)) < 0) fail("the compiler's wrapper cannot reach its server");
}

static void receive(void *to, size_t size) {
  for (ssize_t got; size; to = (char *)to + got, size -= got) {
    errno = ECONNRESET;
    if ((got = recv(server, to, size, 0)) <= 0) fail("the server of the compiler's wrapper was killed");
  }
}

static char **receive_texts(void) {
  uint32_t size;
  receive(&size, sizeof size);
  char *bytes = malloc(size), **texts = calloc(size + 1, sizeof *texts), **next = texts;
  receive(bytes, size);
  for (char *text = bytes; text < bytes + size; text += strlen(text) + 1) *next++ = text;
  return texts;
}

static void introduce(int count, char **words) {
  int files[FILES] = {0, 1, 2};
  for (int stream = 0; stream < 3; stream++)
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR); /* which takes the closed one's number */
  files[3] = syscall(SYS_openat, AT_FDCWD, ".", O_PATH | O_CLOEXEC);

  struct sockaddr_un address = {AF_UNIX, "\0" ADDRESS};
  server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  /* A bare system call, since the watcher takes any other connection for an input that it cannot see. */
  if (syscall(SYS_connect, server, &address, offsetof(struct sockaddr_un, sun_path) + sizeof ADDRESS))
    fail("this compiler works only during the build that it was set up for, and in that build's network namespace");

  char *texts;
  size_t size;
  FILE *message = open_memstream(&texts, &size);
  mode_t mask = umask(0);
  umask(mask);
  fprintf(message, "%d %d %ld %d%c", getpid(), mask, (long)clock(), count, 0);
  for (; *words; words++) fprintf(message, "%s%c", *words, 0);
  for (char **variable = environ; *variable; variable++) fprintf(message, "%s%c", *variable, 0);
  fclose(message);
  send_message(texts, size, files);
}

static void run(const char *output, const char *errors, char **words, char **variables) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (*output) posix_spawn_file_actions_addopen(&actions, 1, output, O_WRONLY | O_CREAT, 0600);
  if (*errors) posix_spawn_file_actions_addopen(&actions, 2, errors, O_WRONLY | O_CREAT, 0600);
  pid_t compiler;
  int status;
  struct rusage used;
  signal(SIGCHLD, SIG_DFL); /* or there may be no child to wait for */
  if ((errno = posix_spawn(&compiler, words[0], &actions, NULL, words, variables))) fail(words[0]);
  if (wait4(compiler, &status, 0, &used) < 0) fail(words[0]);
  long microseconds = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000L;
  microseconds += used.ru_utime.tv_usec + used.ru_stime.tv_usec;
  char text[96];
  send_message(text, sprintf(text, "%d %ld %ld %ld", status, microseconds, used.ru_maxrss, (long)clock()) + 1, NULL);
}

int main(int count, char **words) {
  introduce(count - 1, words + 1);
  for (;;) {
    char **order = receive_texts();
    int number = atoi(order[1]);
    if (strcmp(order[0], "exit") == 0) return number;
    char **command = order + 4, **variables = command + number + 1;
    command[number] = NULL;
    if (strcmp(order[0], "run") == 0) run(order[2], order[3], command, variables);
    else if (execve(command[0], command, variables)) fail(command[0]);
  }
}
