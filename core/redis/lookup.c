#include "redis/lookup.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"

void lookup_release(lookup *job) {
  if (job == NULL || atomic_fetch_sub(&job->reference_count, 1) > 1) return;
  if (job->done_fd >= 0) close(job->done_fd);
  if (job->addresses != NULL) freeaddrinfo(job->addresses);
  explicit_bzero(&job->credentials, sizeof job->credentials);
  free(job);
}

static bool is_resolved(const lookup *job) { return job->target.port == 0 || job->addresses; }

static void resolve(lookup *job, int flags) {
  if (is_resolved(job)) return;
  char port[sizeof "65535"];
  snprintf(port, sizeof port, "%hu", job->target.port);
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | flags};
  job->resolver_error = getaddrinfo(job->target.host, port, &hints, &job->addresses);
}

static void ask_for_credentials(lookup *job) {
  leasedog_credentials *given = &job->credentials;
  job->is_refused = !job->ask(given, job->ask_data);
  given->username[sizeof given->username - 1] = '\0';
  given->password[sizeof given->password - 1] = '\0';
}

static void *run(void *argument) {
  lookup *job = argument;
  /* First, so that a slow resolver cannot make the callback begin long after a close. */
  if (job->ask != NULL && atomic_load(&job->reference_count) > 1) ask_for_credentials(job);
  if (!job->is_refused) resolve(job, 0);
  atomic_store(&job->is_done, true);
  eventfd_write(job->done_fd, 1);
  lookup_release(job);
  return NULL;
}

static int start_thread(lookup *job) {
  job->done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (job->done_fd < 0) return errno;
  atomic_store(&job->reference_count, 2);
  int error = thread_start(NULL, "leasedog-lookup", run, job);
  if (error != 0) atomic_store(&job->reference_count, 1);
  return error;
}

lookup *lookup_start(const address *target, leasedog_credentials_fn *ask, void *ask_data) {
  lookup *job = malloc(sizeof *job);
  if (job == NULL) return NULL;
  *job = (lookup){
      .reference_count = 1, .done_fd = -1, .target = *target, .ask = ask, .ask_data = ask_data};
  resolve(job, AI_NUMERICHOST);
  bool needs_thread = ask != NULL || !is_resolved(job);
  atomic_store(&job->is_done, !needs_thread);
  int error = needs_thread ? start_thread(job) : 0;
  if (error == 0) return job;
  lookup_release(job);
  errno = error;
  return NULL;
}
