/* A lock on a libuv loop: one descriptor to poll, and one call to dispatch.
 *
 *   cc libuv.c $(pkg-config --cflags --libs leasedog libuv) && ./a.out */
#include <inttypes.h>
#include <leasedog.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

enum { EVENTS_PER_DISPATCH = 256, WAIT_MS = 5000, WORK_MS = 200 };

static uv_poll_t engine_poll;
static uv_timer_t work_timer;
static leasedog_outcome result;

static void on_engine_readable(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  leasedog_dispatch(poll->data, EVENTS_PER_DISPATCH);
}

static void on_work_done(uv_timer_t *timer) { leasedog_release(timer->data); }

static void on_lock_event(const leasedog_event *event) {
  printf("%s: %s\n", leasedog_event_name(event->type), event->detail);
  if (event->type == LEASEDOG_EVENT_ACQUIRED) {
    printf("working with token %" PRIu64 "\n", leasedog_token(event->lock));
    work_timer.data = event->lock;
    uv_timer_start(&work_timer, on_work_done, WORK_MS, 0);
  } else if (event->type == LEASEDOG_EVENT_REFUSED || event->type == LEASEDOG_EVENT_LOST) {
    uv_timer_stop(&work_timer);
    leasedog_release(event->lock); /* every handle is given back, held or not */
  } else if (event->type == LEASEDOG_EVENT_RELEASED) {
    result = event->outcome;
    uv_close((uv_handle_t *)&engine_poll, NULL);
    uv_close((uv_handle_t *)&work_timer, NULL);
  }
}

int main(void) {
  leasedog_engine *engine;
  leasedog_lock *lock;
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = WAIT_MS;
  options.on_event = on_lock_event;
  if (leasedog_open(NULL, &engine) != LEASEDOG_OK ||
      leasedog_acquire(engine, "report", strlen("report"), &options, &lock) != LEASEDOG_OK) {
    fprintf(stderr, "%s\n", leasedog_last_error());
    return 1;
  }

  uv_loop_t *loop = uv_default_loop();
  uv_timer_init(loop, &work_timer);
  uv_poll_init(loop, &engine_poll, leasedog_fd(engine));
  engine_poll.data = engine;
  uv_poll_start(&engine_poll, UV_READABLE, on_engine_readable);
  uv_run(loop, UV_RUN_DEFAULT);

  uv_loop_close(loop);
  leasedog_close(engine);
  return result == LEASEDOG_OK ? 0 : 1;
}
