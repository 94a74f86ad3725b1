#include "base/thread.h"

#include <signal.h>

int thread_start(pthread_t *joinable, const char *name, void *(*run)(void *), void *argument) {
  sigset_t all_signals;
  sigset_t host_signals;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_SETMASK, &all_signals, &host_signals);
  pthread_t detached;
  pthread_t *thread = joinable != NULL ? joinable : &detached;
  int error = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &host_signals, NULL);
  if (error != 0) return error;
  pthread_setname_np(*thread, name);
  if (joinable == NULL) pthread_detach(detached);
  return 0;
}
