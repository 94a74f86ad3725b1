#include "cli/cli.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "runtime/engine.h"

#define OUTCOME_EXIT_STATUS(constant, name, exit_status, text) exit_status,

int exit_status_of(leasedog_outcome outcome) {
  static const int statuses[] = {LEASEDOG_OUTCOMES(OUTCOME_EXIT_STATUS)};
  return statuses[outcome];
}

bool is_signal_ignored(int signal_number) {
  struct sigaction action;
  return sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

int print_version(void) {
  printf("leasedog %s\n", leasedog_version());
  return EXIT_SUCCESS;
}

/* A password may hold almost any character, so this hides too much rather than too little. */
void hide_credentials(char *text) {
  char *start = strstr(text, "://");
  if (!start) return;
  start += strlen("://");
  char *parameters = strchr(start, '?');
  char *parameter = parameters ? strcasestr(parameters, "pass") : NULL;
  char *value = parameter ? strchr(parameter, '=') : NULL;
  char *host = strrchr(start, '@');
  if (host) memset(start, 'x', (size_t)(host - start));
  if (value) memset(value + 1, 'x', strlen(value + 1));
}

/* The memory that the kernel shows as the command line, and the environment that follows it. */
static char *title_start, *title_end;

char **take_arguments(int argc, char **argv) {
  size_t size = ((size_t)argc + 1) * sizeof(char *);
  for (int i = 0; i < argc; i++) size += strlen(argv[i]) + 1;
  char **copies = calloc(1, size);
  if (!copies) return NULL;
  char *text = (char *)&copies[argc + 1];
  title_start = title_end = argv[0];
  for (int i = 0; i < argc; i++) {
    copies[i] = text;
    text = stpcpy(text, argv[i]) + 1;
    if (argv[i] == title_end) title_end += strlen(argv[i]) + 1;
    hide_credentials(argv[i]);
  }
  for (char **entry = environ; *entry == title_end; entry++) title_end += strlen(*entry) + 1;
  return copies;
}

void set_process_title(const char *title) {
  for (char **entry = environ; *entry; entry++) {
    char *copy = strdup(*entry);
    if (!copy) return;
    *entry = copy;
  }
  size_t size = (size_t)(title_end - title_start);
  memset(title_start, 0, size);
  snprintf(title_start, size, "%s", title);
}

void complain(const char *format, ...) {
  char message[2 * ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "leasedog: %s\n", message);
}

/* A failure to connect comes both as a notice and as an outcome, in either order. */
static _Thread_local char last_notice[ERROR_MESSAGE_BYTES];
static _Thread_local bool is_gate_shut;

bool was_logged(const char *cause) { return *cause && strcmp(cause, last_notice) == 0; }

/* Such a cause names the servers to bring back, and a plain URL of one of them would be unsafe. */
static bool blames_quorum(void) {
  static const char words[] = "a quorum needs ";
  return strstr(leasedog_last_error(), words) != NULL || strstr(last_notice, words) != NULL;
}

int report_failure(leasedog_outcome outcome) {
  if (!was_logged(leasedog_last_error())) complain("%s", leasedog_last_error());
  if (outcome == LEASEDOG_UNAVAILABLE && is_gate_shut) {
    complain("`leasedog gate` shows why Redis grants nothing, and what can be done");
  } else if (outcome == LEASEDOG_UNAVAILABLE && !blames_quorum()) {
    complain("start Redis, or name a server with --url redis://HOST:PORT or LEASEDOG_URL");
  }
  return exit_status_of(outcome);
}

void log_notice(leasedog_notice_type type, const char *message, void *data) {
  (void)data;
  if (type == LEASEDOG_NOTICE_GATE_SHUT) is_gate_shut = true;
  if (type == LEASEDOG_NOTICE_GATE_OPEN) is_gate_shut = false;
  bool is_routine = type == LEASEDOG_NOTICE_CONNECTED || type == LEASEDOG_NOTICE_DISCONNECTED ||
                    type == LEASEDOG_NOTICE_POLICY_LOADED;
  bool was_reported = type == LEASEDOG_NOTICE_WARNING && strstr(leasedog_last_error(), message);
  if (is_routine || was_reported) return;
  snprintf(last_notice, sizeof last_notice, "%s", message);
  complain("%s", message);
}

leasedog_config config_of(const shared_options *shared) {
  return (leasedog_config){
      .url = shared->url, .policy = shared->policy, .prefix = shared->prefix, .log = log_notice};
}

const char *prefix_of(const shared_options *shared) {
  leasedog_config config = config_of(shared);
  return config_with_defaults(&config).prefix;
}

leasedog_outcome connect_engine(const leasedog_config *config, leasedog_engine **engine) {
  *engine = NULL;
  leasedog_outcome outcome = leasedog_open(config, engine);
  if (outcome != LEASEDOG_OK) return outcome;
  outcome = leasedog_await_connection(*engine, CONNECT_TIMEOUT_MS);
  if (outcome == LEASEDOG_OK) return outcome;

  char cause[ERROR_MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", leasedog_last_error());
  leasedog_close(*engine);
  *engine = NULL;
  return fail(outcome, "%s", cause);
}
