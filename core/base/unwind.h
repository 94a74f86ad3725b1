/* Staying consistent when the host leaves our frames by some other way than a return. */
#pragma once

#include <alloca.h>
#include <pthread.h>

typedef struct _pthread_cleanup_buffer exit_guard;

/* glibc exports these, but declares only their struct. Unlike pthread_cleanup_push(), they are
 * also honoured by longjmp(). */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void _pthread_cleanup_push(exit_guard *guard, void (*run)(void *), void *argument);
void _pthread_cleanup_pop(exit_guard *guard, int should_run);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static inline void exit_guard_run(exit_guard **guard) { _pthread_cleanup_pop(*guard, 1); }

/* Calls `run(argument)` once, when the enclosing function's block is left: by a return, an
 * exception, a longjmp, or the end of the thread. `run` must not call the host. glibc goes by the
 * guard's address, so alloca() keeps it on the real stack, from which a sanitizer might move it. */
#define ON_ANY_EXIT(run, argument)                                                                 \
  __attribute__((cleanup(exit_guard_run))) exit_guard *guard = alloca(sizeof *guard);              \
  _pthread_cleanup_push(guard, run, argument)

static inline void cancellation_restore(const int *state) { pthread_setcancelstate(*state, NULL); }

/* Puts off pthread_cancel() until the end of the enclosing block. It would otherwise strike in any
 * read, write or wait of ours, with a mutex held or a change half made. */
#define DEFER_CANCELLATION()                                                                       \
  __attribute__((cleanup(cancellation_restore))) int cancel_state;                                 \
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state)
