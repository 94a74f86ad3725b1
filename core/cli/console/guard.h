/* What keeps a console script from working without its locks. In the console, a thread (guard.c)
 * watches the script's holds and halts the Lua when one is lost. Each shell command runs under a
 * keeper (keeper.c), a process that ends it in time even if the console is stopped or killed.
 *
 * They share one file. It holds the timetable, and locks on its first bytes tell who is alive. */
#pragma once

#include <fcntl.h>

#include "cli/run/timetable.h"

/* `leasedog console KEEPER_OPTION FILE COMMAND` is a keeper. */
#define KEEPER_OPTION "--keep-shell-command"
#define GUARD_POLL_US (10 * US_PER_MS)

typedef enum guard_party { PARTY_CONSOLE, PARTY_KEEPERS } guard_party;

/* Lasts until this process closes the file or dies. Its children do not inherit it. */
static inline bool guard_join(int fd, guard_party party) {
  return fcntl(fd, F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = party, .l_len = 1}) == 0;
}

static inline bool guard_is_alive(int fd, guard_party party) {
  struct flock probe = {.l_type = F_WRLCK, .l_start = party, .l_len = 1};
  return fcntl(fd, F_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

/* Ends as the shell that ran `command` did. What that leaves running stays in the keeper's care. */
__attribute__((noreturn)) void keep_shell_command(const char *shared_path, const char *command);
