/* A private redis-server for --scratch. It listens only on a socket in a directory of its own, and
 * both go with this process however that ends. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <hiredis/hiredis.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/console/host.h"

enum { START_POLL_US = 5000, START_POLL_COUNT = 2000 };

static struct {
  char directory[32], socket[48], hidden_socket[48];
  volatile sig_atomic_t pid;
  pid_t sweeper_pid;
  int sweeper_fd; /* closing it starts the sweep */
} scratch;

static void heal_scratch(void) {
  if (scratch.pid <= 0) return;
  rename(scratch.hidden_socket, scratch.socket);
  kill(scratch.pid, SIGCONT);
}

/* By a signal, so that it also comes while the console is waiting for a lock. */
static void on_alarm(int number) {
  (void)number;
  int saved_errno = errno;
  heal_scratch();
  errno = saved_errno;
}

/* 0 for never. */
static void heal_after(long delay_ms) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {delay_ms / 1000, delay_ms % 1000 * 1000}},
            NULL);
}

static void kill_server(void) {
  pid_t pid = scratch.pid;
  scratch.pid = 0;
  if (pid <= 0) return;
  kill(pid, SIGKILL);
  waitpid(pid, NULL, 0);
}

static void remove_sockets(void) {
  unlink(scratch.socket);
  unlink(scratch.hidden_socket);
}

void stop_scratch(void) {
  if (scratch.sweeper_pid <= 0) return;
  kill_server();
  close(scratch.sweeper_fd);
  waitpid(scratch.sweeper_pid, NULL, 0);
  scratch.sweeper_pid = 0;
}

__attribute__((noreturn)) static void become_server(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  setsid(); /* out of reach of Ctrl-C */
  int null_fd = open("/dev/null", O_RDWR);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(null_fd, fd);
  char *arguments[] = {"redis-server", "--port", "0",     "--unixsocket",    scratch.socket,
                       "--save",       "",       "--dir", scratch.directory, NULL};
  execvp(arguments[0], arguments);
  arguments[0] = "valkey-server";
  execvp(arguments[0], arguments);
  _exit(EXIT_NOT_FOUND);
}

/* Whether the server answered. */
static bool send_command(const char *socket_path, const char *command) {
  redisContext *link = redisConnectUnix(socket_path);
  redisReply *reply = link != NULL && link->err == 0 ? redisCommand(link, command) : NULL;
  bool is_answered = reply != NULL && reply->type != REDIS_REPLY_ERROR;
  if (reply != NULL) freeReplyObject(reply);
  redisFree(link);
  return is_answered;
}

/* NULL, or why it did not start. */
static const char *start_server(void) {
  pid_t parent = getpid();
  pid_t pid = fork();
  if (pid < 0) return strerror(errno);
  if (pid == 0) become_server(parent);
  scratch.pid = pid;
  for (int i = 0; i < START_POLL_COUNT; i++) {
    int status = 0;
    if (send_command(scratch.socket, "PING")) return NULL;
    if (waitpid(pid, &status, WNOHANG) == pid) {
      scratch.pid = 0;
      bool is_missing = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND;
      return is_missing ? "redis-server is not on the PATH; install it (apt install redis-server)"
                        : "redis-server exited at once";
    }
    usleep(START_POLL_US);
  }
  return "redis-server did not open its socket";
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)type, (void)place;
  remove(path);
  return 0;
}

__attribute__((noreturn)) static void become_sweeper(int line_fd) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  setsid();
  prctl(PR_SET_NAME, "scratch-sweeper");
  char word = 0;
  while (read(line_fd, &word, 1) > 0) continue;
  _exit(nftw(scratch.directory, remove_entry, 1, FTW_DEPTH | FTW_PHYS) != 0);
}

/* A process of its own removes the directory, because this one may be killed outright. */
static const char *start_sweeper(void) {
  int line[2];
  if (pipe2(line, O_CLOEXEC) != 0) return strerror(errno);
  scratch.sweeper_fd = line[1];
  scratch.sweeper_pid = fork();
  if (scratch.sweeper_pid == 0) {
    close(line[1]);
    become_sweeper(line[0]);
  }
  close(line[0]);
  return scratch.sweeper_pid < 0 ? strerror(errno) : NULL;
}

static const char *make_directory(void) {
  /* Not $TMPDIR: a socket's path must be short, and this one goes into a URL. */
  char directory[] = "/tmp/leasedog-XXXXXX";
  if (mkdtemp(directory) == NULL) return strerror(errno);
  snprintf(scratch.directory, sizeof scratch.directory, "%s", directory);
  snprintf(scratch.socket, sizeof scratch.socket, "%s/redis.sock", directory);
  snprintf(scratch.hidden_socket, sizeof scratch.hidden_socket, "%s/cut.sock", directory);
  const char *failure = start_sweeper();
  if (failure != NULL) rmdir(directory);
  return failure;
}

/* Also the restart. */
static int start(lua_State *state) {
  const char *failure = scratch.directory[0] ? NULL : make_directory();
  if (failure == NULL) {
    kill_server();
    remove_sockets();
    failure = start_server();
  }
  if (failure == NULL) {
    lua_pushfstring(state, "unix://%s", scratch.socket);
    return 1;
  }
  lua_pushnil(state);
  lua_pushstring(state, failure);
  return 2;
}

static int heal(lua_State *state) {
  (void)state;
  heal_after(0);
  heal_scratch();
  return 0;
}

static int pause_server(lua_State *state) {
  heal(state);
  if (scratch.pid > 0) kill(scratch.pid, SIGSTOP);
  heal_after(luaL_optlong(state, 1, 0));
  return 0;
}

static int cut(lua_State *state) {
  heal(state);
  rename(scratch.socket, scratch.hidden_socket);
  send_command(scratch.hidden_socket, "CLIENT KILL USER default");
  heal_after(luaL_optlong(state, 1, 0));
  return 0;
}

void add_scratch_functions(lua_State *state) {
  static const luaL_Reg functions[] = {{"start_scratch", start},
                                       {"pause_scratch", pause_server},
                                       {"cut_scratch", cut},
                                       {"heal_scratch", heal},
                                       {NULL, NULL}};
  luaL_register(state, NULL, functions);
}
