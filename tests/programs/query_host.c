/* Asks an engine on the host's ev_loop every kind of question, and prints each final outcome.
 * Usage: query_host URL WHEN_TO_CLOSE POLICY_SOURCE */
#include <ev.h>
#include <leasedog.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static leasedog_engine *engine;
static const char *when_to_close;
static int open_count;

static bool closes(const char *when) { return strcmp(when_to_close, when) == 0; }

static void close_engine(void) {
  leasedog_close(engine);
  engine = NULL;
}

static void show(const char *what, leasedog_outcome outcome, size_t count) {
  printf("%s %s %zu\n", what, leasedog_outcome_name(outcome), count);
  open_count--;
}

static void on_status(leasedog_outcome outcome, const char *detail, const leasedog_status *status,
                      void *what) {
  (void)detail;
  show(what, outcome, status != NULL ? status->holder_count : 0);
}

static bool on_page(leasedog_outcome outcome, const char *detail, const leasedog_status *locks,
                    size_t count, bool is_last, void *data) {
  (void)detail, (void)data;
  static size_t door_count;
  for (size_t i = 0; i < count; i++) door_count += strncmp(locks[i].name, "door", 4) == 0;
  if (closes("in_page")) close_engine();
  if (is_last) show("list", outcome, door_count);
  return true;
}

static void on_findings(leasedog_outcome outcome, const char *detail,
                        const leasedog_finding *findings, size_t count, void *data) {
  (void)detail, (void)findings, (void)data;
  show("diagnose", outcome, count > 0);
}

static void must(leasedog_outcome outcome) {
  if (outcome == LEASEDOG_OK) return;
  puts(leasedog_last_error());
  exit(1);
}

static void on_input(struct ev_loop *loop, ev_io *input, int ev_events) {
  (void)ev_events;
  ev_io_stop(loop, input);
  close_engine();
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  setlinebuf(stdout);
  when_to_close = argv[2];
  struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV);
  must(leasedog_open(&(leasedog_config){.url = argv[1], .policy_source = argv[3], .loop = loop},
                     &engine));
  open_count = 4;
  must(leasedog_inspect(engine, "door", 4, on_status, "inspect"));
  must(leasedog_force_release(engine, "gate", 4, 0, on_status, "force"));
  must(leasedog_list(engine, NULL, 0, on_page, NULL));
  must(leasedog_diagnose(engine, on_findings, NULL));
  ev_io input;
  ev_io_init(&input, on_input, STDIN_FILENO, EV_READ);
  if (closes("on_input")) ev_io_start(loop, &input);
  if (closes("at_once")) close_engine();
  while (open_count > 0) ev_run(loop, EVRUN_ONCE);
  close_engine();
  ev_run(loop, 0); /* returns only if the engine has left no watcher behind */
  ev_loop_destroy(loop);
  return 0;
}
