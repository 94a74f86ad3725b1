/* What the commands of the `leasedog` program share. */
#pragma once

#include "leasedog.h"

/* Each command gets its own name in argv[0], and returns the exit status. */
int run_command(int argc, char **argv);
int console_command(int argc, char **argv);
int list_command(int argc, char **argv);
int history_command(int argc, char **argv);
int status_command(int argc, char **argv);
int unlock_command(int argc, char **argv);
int semaphore_command(int argc, char **argv);
int fleet_command(int argc, char **argv);
int why_command(int argc, char **argv);
int metrics_command(int argc, char **argv);
int retire_command(int argc, char **argv);
int gate_command(int argc, char **argv);
int members_command(int argc, char **argv);
int top_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int policy_command(int argc, char **argv);
int bench_command(int argc, char **argv);

/* The options that every command takes. NULL stands for the library's default. */
typedef struct shared_options {
  const char *url;
  const char *policy; /* --policy, else $LEASEDOG_POLICY */
  const char *prefix;
  bool json;
} shared_options;

/* As a shell gives them. */
enum { EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127 };

int exit_status_of(leasedog_outcome outcome);
static inline int exit_status_of_signal(int signal_number) { return 128 + signal_number; }

bool is_signal_ignored(int signal_number);

/* Returns the exit status. */
int print_version(void);

/* Overwrites what may be a password in any URL within `text`. */
void hide_credentials(char *text);

/* Takes the passwords out of what `ps` shows. Returns a whole copy, for free(), or NULL. */
char **take_arguments(int argc, char **argv);

/* Replaces what `ps` shows, after take_arguments(). */
void set_process_title(const char *title);

/* One line on standard error, after the program's name. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* Prints leasedog_last_error() and returns the exit status of `outcome`. For a Redis that cannot be
 * reached, it also says how to name one. */
int report_failure(leasedog_outcome outcome);

/* Writes the notices that are not routine to standard error. */
leasedog_log_fn log_notice;

/* Whether `cause` is the latest notice that log_notice() wrote. */
bool was_logged(const char *cause);

/* An engine's configuration for these options. It logs with log_notice(). */
leasedog_config config_of(const shared_options *shared);

/* The key prefix that such an engine has. */
const char *prefix_of(const shared_options *shared);

enum { CONNECT_TIMEOUT_MS = 5000 };

/* Opens an engine on its own thread and waits for its first connection. On failure `*engine` is
 * NULL and leasedog_last_error() says why. */
leasedog_outcome connect_engine(const leasedog_config *config, leasedog_engine **engine);
