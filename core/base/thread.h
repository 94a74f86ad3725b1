/* The one way to start a thread. */
#pragma once

#include <pthread.h>

/* Starts `run` with every signal blocked, because the host's handlers expect the host's threads.
 * `name`, of at most 15 bytes, is what `top -H` and debuggers show. If `joinable` is NULL, the
 * thread is detached. Returns 0 or an errno value. */
int thread_start(pthread_t *joinable, const char *name, void *(*run)(void *), void *argument);
