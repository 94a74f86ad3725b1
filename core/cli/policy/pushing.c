#include "cli/policy/pushing.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/user.h"
#include "cli/policy/difference.h"
#include "lock/history.h"
#include "policy/compile/glob.h"
#include "policy/live/changes.h"
#include "policy/report/check.h"
#include "runtime/engine.h"

enum { MAX_HOSTS_BYTES = 255 };

leasedog_outcome read_policy(const char *file, policy_source *source) {
  if (strcmp(file, "-") != 0) return source_read(file, source);
  return source_read_stream("standard input", STDIN_FILENO, source);
}

/* Empties `text`. */
static leasedog_outcome print(buffer *text, FILE *stream) {
  char *whole = buffer_take_string(text);
  if (whole == NULL) return fail_out_of_memory();
  fputs(whole, stream);
  fflush(stream);
  free(whole);
  return LEASEDOG_OK;
}

/* ---- What every change goes through ---- */

static leasedog_outcome begin(policy_change *self, engine_fn *connect, void *context) {
  self->remote.name = self->order->name != NULL ? self->order->name : USUAL_FLEET_NAME;
  leasedog_outcome outcome = fleet_check_name(self->remote.name);
  if (outcome == LEASEDOG_OK) outcome = connect(context, &self->remote.engine);
  if (outcome == LEASEDOG_OK) outcome = remote_read(&self->remote, &self->bytes, &self->before);
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  self->after = self->before;
  self->after.stamp = max_i64(self->before.stamp + 1, now.tv_sec * US_PER_S + now.tv_nsec / 1000);
  self->after.canary = self->after.canary_percent = self->after.canary_top_rank = 0;
  self->after.canary_hosts = VIEW_OF("");
  return outcome;
}

static leasedog_outcome end(policy_change *self, leasedog_outcome outcome) {
  buffer_destroy(&self->bytes);
  buffer_destroy(&self->difference);
  buffer_destroy(&self->notes);
  engine_reports_destroy(&self->tried);
  engine_reports_destroy(&self->told);
  return outcome;
}

static bytes_view text_of(ledger *versions, int64_t number) {
  const pushed_version *version = ledger_find(versions, number);
  return version != NULL ? version->text : VIEW_OF("");
}

static bool sets_limit(const setting *limit) {
  return limit->form == SETTING_FUNCTION ||
         (limit->form == SETTING_CONSTANT && !isinf(limit->value));
}

/* Whether the version could end a lock at all. One that does not load might. */
static bool has_limits(policy_change *self, int64_t number) {
  policy_source source;
  policy *loaded = NULL;
  leasedog_outcome outcome =
      source_of_version(self->remote.name, ledger_find(&self->after, number), &source);
  bool has_any = policy_compile_if_read(outcome, &source, 1, &loaded) != LEASEDOG_OK;
  for (size_t i = 0; !has_any && i <= loaded->rules.count; i++) {
    const setting *settings = (i == 0 ? &loaded->top : &loaded->rules.items[i - 1])->settings;
    has_any = sets_limit(&settings[POLICY_MAX_HOLD]) || sets_limit(&settings[POLICY_STALL_LIMIT]);
  }
  policy_free(loaded);
  return has_any;
}

/* Among those that have answered, or that the roster names. */
static bool has_canary_engine(const policy_change *self) {
  const engine_reports *engines = &self->tried;
  for (size_t i = 0; i < engines->count; i++) {
    const respondent *who = engines->items[i].who;
    if (ledger_fits_canary(&self->after, who->engine_id, who->host)) return true;
  }
  return false;
}

/* Why somebody has to agree; or NULL. */
static const char *find_doubt(policy_change *self) {
  trial_totals totals = totals_of(&self->tried);
  if (totals.ending_count > 0) return "it would end locks that are held";
  if (totals.troubled_count > 0) return "some engines had trouble with it";
  if (self->after.canary != 0 && !has_canary_engine(self))
    return "no engine that answered is in the canary";
  bool is_unknown = self->tried.silent_count > 0 || self->tried.asked.outcome != LEASEDOG_OK;
  return is_unknown && has_limits(self, self->to)
             ? "it may end locks of engines that have not answered"
             : NULL;
}

static bool hears_yes(const push_order *order) {
  fputs("Go ahead? [y/N] ", stderr);
  if (order->await_input != NULL && !order->await_input()) return false;
  char word[64] = "";
  if (read(STDIN_FILENO, word, sizeof word - 1) <= 0) return false;
  word[strcspn(word, " \r\n")] = '\0';
  return strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0;
}

static leasedog_outcome show_and_confirm(policy_change *self) {
  const push_order *order = self->order;
  const char *doubt = order->is_confirmed ? NULL : find_doubt(self);
  bool asks = doubt != NULL && isatty(STDIN_FILENO);
  if (asks || !order->as_json) {
    buffer plan = {0};
    write_plan(&plan, self);
    if (print(&plan, order->as_json ? stderr : stdout) != LEASEDOG_OK) return LEASEDOG_EXHAUSTED;
  }
  if (doubt == NULL || (asks && hears_yes(order))) return LEASEDOG_OK;
  if (asks) return fail(LEASEDOG_CANCELLED, "nothing has changed");
  return fail(LEASEDOG_CANCELLED, "nothing has changed, because %s; add --yes to go ahead", doubt);
}

static void record_in_history(policy_change *self) {
  char user[USER_TEXT_BYTES];
  buffer aim = {0};
  write_aim(&aim, self);
  const history_entry entry = {.event = self->is_rollback ? "rolled_back" : "pushed",
                               .name = view_of_string(self->remote.name),
                               .label = view_of_string(describe_user(user)),
                               .detail = {aim.bytes, aim.len}};
  if (engine_enter(self->remote.engine) == LEASEDOG_OK) {
    history_record(&self->remote.engine->core->locks, &entry);
    engine_leave(self->remote.engine);
  }
  buffer_destroy(&aim);
}

static leasedog_outcome carry_out(policy_change *self) {
  write_difference(&self->difference, text_of(&self->before, self->from),
                   text_of(&self->after, self->to));
  leasedog_outcome outcome =
      self->difference.failed ? fail_out_of_memory() : remote_draft(&self->remote, &self->after);
  if (outcome != LEASEDOG_OK) return outcome;
  remote_ask(&self->remote, TOPIC_POLICY_TRIAL, self->after.stamp, &self->tried);
  outcome = show_and_confirm(self);
  if (outcome == LEASEDOG_OK)
    outcome = remote_commit(&self->remote, self->before.stamp, &self->after);
  self->is_made = outcome == LEASEDOG_OK;
  if (self->is_made) {
    record_in_history(self);
    remote_ask(&self->remote, TOPIC_POLICY_PUSHED, self->after.stamp, &self->told);
  }
  buffer report = {0};
  if (self->order->as_json) write_change_json(&report, self);
  if (!self->order->as_json && self->is_made) write_result(&report, self);
  if (print(&report, stdout) != LEASEDOG_OK) return LEASEDOG_EXHAUSTED;
  if (count_refusals(self) == 0) return outcome;
  return fail(LEASEDOG_CONFLICT,
              "the change is made, but some engines keep their last good policy");
}

/* ---- push ---- */

static leasedog_outcome read_canary(const char *text, ledger *terms) {
  size_t digit_count = strspn(text, "0123456789");
  size_t len = strlen(text);
  if (digit_count == len || strchr(text, '%') != NULL) {
    terms->canary_percent = count_of_digits((bytes_view){text, len - (digit_count < len)}, 99);
    if (terms->canary_percent > 0) return LEASEDOG_OK;
  } else if (len <= MAX_HOSTS_BYTES && glob_problem(text, len) == NULL) {
    terms->canary_hosts = view_of_string(text);
    return LEASEDOG_OK;
  }
  return fail(LEASEDOG_INVALID,
              "--canary: \"%s\" is neither a share from 1%% to 99%%, nor a host or a glob of hosts",
              PRINTABLE(text, len));
}

static int compare_ranks(const void *left, const void *right) {
  int64_t difference = *(const int64_t *)left - *(const int64_t *)right;
  return (difference > 0) - (difference < 0);
}

/* Of the engines that run now, exactly the share, rounded up; of later ones, about that share. */
static leasedog_outcome choose_top_rank(ledger *terms, const engine_reports *state) {
  int64_t *ranks = calloc(state->count + 1, sizeof *ranks);
  if (ranks == NULL) return fail_out_of_memory();
  size_t count = 0;
  for (size_t i = 0; i < state->count; i++) {
    if (!state->items[i].is_silent) ranks[count++] = rank_of(state->items[i].who->engine_id);
  }
  qsort(ranks, count, sizeof *ranks, compare_ranks);
  size_t chosen_count = (count * (size_t)terms->canary_percent + 99) / 100;
  int64_t top = TOP_RANK / 100 * terms->canary_percent;
  if (chosen_count < count) top = min_i64(top, ranks[chosen_count] - 1);
  terms->canary_top_rank = chosen_count > 0 ? max_i64(top, ranks[chosen_count - 1]) : top;
  free(ranks);
  return LEASEDOG_OK;
}

/* A canary of no engine would look like one that has gone well. */
static leasedog_outcome check_canary(const policy_change *self) {
  const engine_reports *state = &self->tried;
  bool has_heard_all = state->asked.outcome == LEASEDOG_OK && state->asked.unnamed_count == 0;
  if (!has_heard_all || has_canary_engine(self)) return LEASEDOG_OK;
  if (totals_of(state).follower_count == 0) {
    return fail(LEASEDOG_INVALID,
                "--canary: no running engine follows fleet:%s, so nothing has changed",
                self->remote.name);
  }
  const engine_report *example = state->items;
  while (example->is_silent) example++;
  const char *hosts = self->order->canary;
  return fail(
      LEASEDOG_INVALID,
      "--canary: \"%s\" fits none of the hosts that follow fleet:%s, such as %s, so nothing "
      "has changed; `leasedog fleet` lists them",
      PRINTABLE(hosts, strlen(hosts)), self->remote.name,
      PRINTABLE(example->who->host, strlen(example->who->host)));
}

static leasedog_outcome survey(policy_change *self) {
  ledger *after = &self->after;
  if (self->order->canary == NULL && self->before.stamp != 0) return LEASEDOG_OK;
  remote_ask(&self->remote, TOPIC_POLICY_STATE, 0, &self->tried);
  /* If Redis has forgotten, the numbers go on from those that the engines still run. */
  for (size_t i = 0; i < self->tried.count; i++)
    after->last_number = max_i64(after->last_number, self->tried.items[i].number);
  if (self->order->canary == NULL) return LEASEDOG_OK;
  leasedog_outcome outcome =
      after->canary_percent != 0 ? choose_top_rank(after, &self->tried) : LEASEDOG_OK;
  return outcome == LEASEDOG_OK ? check_canary(self) : outcome;
}

/* A text that is in force keeps its number, so pushing a canary's file again widens it. */
static leasedog_outcome place(policy_change *self, const policy *checked, const char *author) {
  ledger *after = &self->after;
  bytes_view text = {checked->source.text.bytes, checked->source.text.len};
  self->from = self->before.stable;
  if (have_same_lines(text, text_of(after, self->before.stable))) {
    self->to = self->before.stable;
    if (self->order->canary == NULL) return LEASEDOG_OK;
    return fail(LEASEDOG_INVALID, "this is version %" PRId64 ", which is past being a canary",
                self->to);
  }
  self->to = have_same_lines(text, text_of(after, self->before.canary))
                 ? self->before.canary
                 : ledger_add(after, (pushed_version){.previous = after->stable,
                                                      .stamp = after->stamp,
                                                      .author = view_of_string(author),
                                                      .label = view_of_string(checked->version),
                                                      .text = text});
  *(self->order->canary != NULL ? &after->canary : &after->stable) = self->to;
  return LEASEDOG_OK;
}

leasedog_outcome policy_push(const push_order *order, engine_fn *connect, void *context) {
  policy_change self = {.order = order};
  ledger terms = {.canary_hosts = VIEW_OF("")};
  policy_source source = {.path = NULL};
  policy_keeper *keeper = NULL;
  char user[USER_TEXT_BYTES];
  char host[INQUIRY_HOST_BYTES] = "";
  char author[sizeof user + sizeof host];
  gethostname(host, sizeof host - 1);
  snprintf(author, sizeof author, "%s@%s", describe_user(user), host);

  leasedog_outcome outcome = order->canary ? read_canary(order->canary, &terms) : LEASEDOG_OK;
  if (outcome == LEASEDOG_OK) outcome = read_policy(order->operand, &source);
  /* UTF-16 may have grown in being read. */
  if (outcome == LEASEDOG_OK && source.text.len > LEASEDOG_MAX_POLICY_BYTES)
    outcome = fail_in_policy(source.origin, 0, "as UTF-8, the policy is larger than the limit");
  if (outcome == LEASEDOG_OK) outcome = policy_keeper_open_on(&source, 1, NULL, &keeper);
  if (outcome == LEASEDOG_OK) outcome = policy_try(policy_keeper_layers(keeper), &self.notes);
  if (outcome == LEASEDOG_OK) outcome = begin(&self, connect, context);
  self.after.canary_hosts = terms.canary_hosts;
  self.after.canary_percent = terms.canary_percent;
  if (outcome == LEASEDOG_OK) outcome = survey(&self);
  if (outcome == LEASEDOG_OK) outcome = place(&self, policy_keeper_layers(keeper)->loaded, author);
  if (outcome == LEASEDOG_OK) outcome = carry_out(&self);
  policy_keeper_close(keeper);
  source_destroy(&source);
  return end(&self, outcome);
}

/* ---- rollback and versions ---- */

/* `wanted` is -1 for one step back. */
static leasedog_outcome step_back(policy_change *self, int64_t wanted) {
  ledger *before = &self->before;
  const pushed_version *stable = ledger_find(before, before->stable);
  if (wanted < 0 && before->canary == 0 && stable == NULL) {
    return fail(LEASEDOG_INVALID,
                "Redis has no version of fleet:%s to roll back; `policy rollback 0` has every "
                "engine run the default",
                self->remote.name);
  }
  self->from = before->canary != 0 && wanted < 0 ? before->canary : before->stable;
  self->to = wanted >= 0 ? wanted : before->canary != 0 ? before->stable : stable->previous;
  self->after.stable = self->to;
  if (self->to == 0 || ledger_find(before, self->to) != NULL) return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID,
              "Redis does not have version %" PRId64 " of fleet:%s; see `policy versions`",
              self->to, self->remote.name);
}

leasedog_outcome policy_rollback(const push_order *order, engine_fn *connect, void *context) {
  const char *typed = order->operand;
  int64_t wanted = typed != NULL ? count_of_digits(view_of_string(typed), LEDGER_MAX_STAMP) : -1;
  if (typed != NULL && wanted < 0) {
    return fail(LEASEDOG_INVALID, "\"%s\" is not a version's number, as `policy versions` shows it",
                PRINTABLE(typed, strlen(typed)));
  }
  policy_change self = {.order = order, .is_rollback = true};
  leasedog_outcome outcome = begin(&self, connect, context);
  if (outcome == LEASEDOG_OK) outcome = step_back(&self, wanted);
  if (outcome == LEASEDOG_OK) outcome = carry_out(&self);
  return end(&self, outcome);
}

leasedog_outcome policy_versions(const push_order *order, engine_fn *connect, void *context) {
  policy_change self = {.order = order};
  leasedog_outcome outcome = begin(&self, connect, context);
  if (outcome != LEASEDOG_OK) return end(&self, outcome);
  remote_ask(&self.remote, TOPIC_POLICY_STATE, 0, &self.told);
  buffer report = {0};
  write_versions(&report, self.remote.name, &self.before, &self.told, order->as_json);
  return end(&self, print(&report, stdout));
}
