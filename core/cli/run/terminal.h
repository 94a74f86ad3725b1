/* Job control: the shell knows only the wrapper's process group, so the wrapper lends the terminal
 * to the job, and stops when the job does. SIGTTOU and SIGCONT must be blocked. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct terminal {
  int fd; /* -1 without a controlling terminal */
  pid_t job_group;
  bool does_job_want_it;
} terminal;

/* Lends the terminal at once if it is standard input and no pipeline follows. Otherwise others in
 * the wrapper's group may be using it, and the job gets it when it first tries to. */
terminal terminal_open(pid_t job_group);

/* Lends it if the job wants it and the wrapper is in the foreground. True if the job now has it. */
bool terminal_lend(terminal *tty);

/* True if the job had it. */
bool terminal_take_back(terminal *tty);

/* Stops the wrapper, or its whole group, until it is continued. False if the kernel declined,
 * because no shell is left that could continue it. */
bool suspend_wrapper(int stop_signal, bool with_group);

/* Dies of SIGINT, which is how a calling shell script learns that it should stop too. */
void die_of_interrupt(bool with_group);
