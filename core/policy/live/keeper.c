#include "policy/live/keeper.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "policy/live/changes.h"
#include "policy/live/watch.h"

#define DEFAULT_NAME "default"

struct policy_keeper {
  decider deciding;
  uint64_t seed;
  reactor *events; /* NULL if files are not watched */
  file_watch *watch;
  bool are_defaults_borrowed;
};

static void on_file_change(void *self, policy *changed, const char *problem);

static leasedog_outcome compile_text_or_name(const char *text, const char *name, uint64_t seed,
                                             policy **compiled) {
  policy_source source;
  leasedog_outcome outcome =
      text != NULL
          ? source_of_text(TEXT_ORIGIN, text, strnlen(text, LEASEDOG_MAX_POLICY_BYTES + 1), &source)
          : source_read(name, &source);
  return policy_compile_if_read(outcome, &source, seed, compiled);
}

/* The defaults are the last resort, so each of their functions needs a value from the start. */
static leasedog_outcome prime_defaults(policy *defaults) {
  const policy_situation first_failure = {.name = "", .kind = "connection", .attempt = 1};
  for (int field = 0; field < POLICY_FIELD_COUNT; field++) {
    setting *function = &defaults->top.settings[field];
    script_value result;
    if (function->form != SETTING_FUNCTION) continue;
    if (!sandbox_call(defaults->box, function->function_ref, &first_failure, NULL, &result) ||
        !field_read_result(field, &result, &function->value)) {
      return fail_out_of_memory();
    }
  }
  return LEASEDOG_OK;
}

static leasedog_outcome start_watch(policy_keeper *keeper, const policy *loaded,
                                    file_watch **watch) {
  if (keeper->events == NULL || loaded->source.path == NULL) return LEASEDOG_OK;
  *watch = file_watch_start(keeper->events, &loaded->source, keeper->seed, on_file_change, keeper);
  return *watch != NULL ? LEASEDOG_OK : fail_out_of_memory();
}

static leasedog_outcome load_first(policy_keeper *keeper, const leasedog_config *config) {
  layers *in_force = &keeper->deciding.in_force;
  bool has_name = config->policy != NULL && config->policy[0] != '\0';
  if (has_name && config->policy_source != NULL) {
    return fail(LEASEDOG_INVALID, "give either policy or policy_source, not both");
  }
  leasedog_outcome outcome =
      compile_text_or_name(NULL, DEFAULT_NAME, ~keeper->seed, &in_force->defaults);
  if (outcome == LEASEDOG_OK) outcome = prime_defaults(in_force->defaults);
  in_force->loaded = in_force->defaults;
  if (outcome == LEASEDOG_OK && (has_name || config->policy_source != NULL)) {
    outcome = compile_text_or_name(config->policy_source, config->policy, keeper->seed,
                                   &in_force->loaded);
  }
  if (outcome == LEASEDOG_OK) outcome = layers_arrange(in_force);
  return outcome == LEASEDOG_OK ? start_watch(keeper, in_force->loaded, &keeper->watch) : outcome;
}

leasedog_outcome policy_keeper_open(const leasedog_config *config, reactor *events, uint64_t seed,
                                    const policy_listener *listener, policy_keeper **keeper) {
  policy_keeper *opened = calloc(1, sizeof *opened);
  if (opened == NULL) return fail_out_of_memory();
  if (listener != NULL) opened->deciding.listener = *listener;
  opened->seed = seed;
  opened->events = config->no_policy_watch ? NULL : events;
  leasedog_outcome outcome = load_first(opened, config);
  if (outcome == LEASEDOG_OK) {
    *keeper = opened;
  } else {
    policy_keeper_close(opened);
  }
  return outcome;
}

void policy_keeper_close(policy_keeper *keeper) {
  if (keeper == NULL) return;
  file_watch_stop(keeper->watch);
  const layers *in_force = &keeper->deciding.in_force;
  const layers borrowed = {.defaults = in_force->defaults};
  layers_release(in_force, keeper->are_defaults_borrowed ? &borrowed : NULL);
  free(keeper);
}

advisor policy_keeper_advisor(policy_keeper *keeper) {
  return (advisor){.self = &keeper->deciding, .decide = decider_decide};
}

void policy_keeper_begin_turn(policy_keeper *keeper) {
  decider *deciding = &keeper->deciding;
  /* What the first policy printed as it loaded: the listener was not ready then. */
  if (deciding->turn == 0) decider_log_prints(deciding, deciding->in_force.loaded);
  decider_begin_turn(deciding);
}

uint64_t policy_keeper_fault_count(const policy_keeper *keeper) {
  return keeper->deciding.fault_count;
}

const char *policy_keeper_origin(const policy_keeper *keeper) {
  return keeper->deciding.in_force.loaded->source.origin;
}

const char *policy_keeper_version(const policy_keeper *keeper) {
  return keeper->deciding.in_force.loaded->version;
}

const layers *policy_keeper_layers(const policy_keeper *keeper) {
  return &keeper->deciding.in_force;
}

/* Puts `next` in force, or frees `newcomer`, the one policy that is new in it. */
static leasedog_outcome swap(policy_keeper *keeper, layers next, policy *newcomer) {
  decider *deciding = &keeper->deciding;
  leasedog_outcome outcome = layers_arrange(&next);
  if (outcome != LEASEDOG_OK) {
    policy_free(newcomer);
    return outcome;
  }
  layers_inherit(&next, &deciding->in_force);
  layers_release(&deciding->in_force, &next);
  deciding->in_force = next;
  deciding->has_reported_budget = false;
  decider_log_prints(deciding, newcomer);
  char message[ERROR_MESSAGE_BYTES];
  snprintf(message, sizeof message, "%s is in force", newcomer->source.origin);
  decider_notify(deciding, LEASEDOG_NOTICE_POLICY_LOADED, message);
  if (deciding->listener.on_changed != NULL) deciding->listener.on_changed(deciding->listener.self);
  return LEASEDOG_OK;
}

static leasedog_outcome swap_loaded(policy_keeper *keeper, policy *next) {
  return swap(keeper, (layers){.defaults = keeper->deciding.in_force.defaults, .loaded = next},
              next);
}

static void on_file_change(void *self, policy *changed, const char *problem) {
  policy_keeper *keeper = self;
  if (changed != NULL && swap_loaded(keeper, changed) == LEASEDOG_OK) return;
  char message[ERROR_MESSAGE_BYTES + 64];
  snprintf(message, sizeof message, "%s (the last good policy stays in force)",
           changed != NULL ? leasedog_last_error() : problem);
  decider_notify(&keeper->deciding, LEASEDOG_NOTICE_POLICY_REJECTED, message);
}

leasedog_outcome policy_keeper_load(policy_keeper *keeper, policy *next) {
  file_watch *watch = NULL;
  leasedog_outcome outcome = start_watch(keeper, next, &watch);
  if (outcome != LEASEDOG_OK) {
    policy_free(next);
    return outcome;
  }
  outcome = swap_loaded(keeper, next);
  file_watch_stop(outcome == LEASEDOG_OK ? keeper->watch : watch);
  if (outcome == LEASEDOG_OK) keeper->watch = watch;
  return outcome;
}

leasedog_outcome policy_keeper_open_on(const policy_source *given, uint64_t seed,
                                       const policy_listener *listener, policy_keeper **keeper) {
  *keeper = NULL;
  leasedog_outcome outcome =
      policy_keeper_open(&(leasedog_config){0}, NULL, seed, listener, keeper);
  if (outcome != LEASEDOG_OK) return outcome;
  policy_source source;
  layers *in_force = &(*keeper)->deciding.in_force;
  outcome = policy_compile_if_read(source_copy(given, &source), &source, seed, &in_force->loaded);
  return outcome == LEASEDOG_OK ? layers_arrange(in_force) : outcome;
}

leasedog_outcome policy_keeper_open_beside(const policy_keeper *lender, policy *draft,
                                           const policy_listener *listener,
                                           policy_keeper **keeper) {
  policy_keeper *opened = *keeper = calloc(1, sizeof *opened);
  if (opened == NULL) {
    policy_free(draft);
    return fail_out_of_memory();
  }
  opened->deciding.listener = *listener;
  opened->deciding.in_force =
      (layers){.defaults = lender->deciding.in_force.defaults, .loaded = draft};
  opened->are_defaults_borrowed = true;
  return layers_arrange(&opened->deciding.in_force);
}

leasedog_outcome policy_keeper_override(policy_keeper *keeper, int key, policy *next) {
  layers in_force = keeper->deciding.in_force;
  in_force.overrides[key] = next;
  return swap(keeper, in_force, next);
}
