#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"

#define OUTCOME_EXIT_STATUS(constant, name, exit_status, text) exit_status,

int exit_status_of(leasedog_outcome outcome) {
  static const int statuses[] = {LEASEDOG_OUTCOMES(OUTCOME_EXIT_STATUS)};
  return statuses[outcome];
}

void complain(const char *format, ...) {
  char message[2 * ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "leasedog: %s\n", message);
}

int report_failure(leasedog_outcome outcome) {
  complain("%s", leasedog_last_error());
  if (outcome == LEASEDOG_UNAVAILABLE) {
    complain("start Redis, or name a server with --url redis://HOST:PORT or LEASEDOG_URL");
  }
  return exit_status_of(outcome);
}

void log_notice(leasedog_notice_type type, const char *message, void *data) {
  (void)data;
  bool is_routine = type == LEASEDOG_NOTICE_CONNECTED || type == LEASEDOG_NOTICE_DISCONNECTED ||
                    type == LEASEDOG_NOTICE_POLICY_LOADED;
  if (!is_routine) complain("%s", message);
}

leasedog_config config_of(const shared_options *shared) {
  return (leasedog_config){
      .url = shared->url, .policy = shared->policy, .prefix = shared->prefix, .log = log_notice};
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
