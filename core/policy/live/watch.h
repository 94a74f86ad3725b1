/* Follows a policy's file. Reading and compiling happen on a thread of its own, so neither a slow
 * disk nor a slow policy holds up the loop. Every call is made on the loop side. */
#pragma once

#include "base/reactor.h"
#include "policy/compile/policy.h"

typedef struct file_watch file_watch;

/* Either a policy, which becomes the callee's, or why the file cannot be used. */
typedef void file_change_fn(void *self, policy *changed, const char *problem);

/* Reports each time that the file of `current` settles on other contents. NULL if out of memory. */
file_watch *file_watch_start(reactor *events, const policy_source *current, uint64_t seed,
                             file_change_fn *on_change, void *self);

/* Nothing is reported after this. NULL is ignored. */
void file_watch_stop(file_watch *watch);
