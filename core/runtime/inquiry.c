/* The asking side of an inquiry. What Redis says is only noted as it arrives. Each step is taken
 * from the query's alarm, which is a way in that may finish the query. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lock/lifecycle.h"
#include "redis/wire/reply.h"
#include "redis/wire/roster.h"
#include "runtime/engine.h"

#define USUAL_WAIT_US US_PER_S
#define RETRY_PAUSE_US (100 * US_PER_MS)
#define LONGEST_GATHERING_US (10 * US_PER_S)
#define NEEDED_RIGHTS "asking the engines needs +publish +subscribe &%sleasedog:fleet:*"
enum { SHOWN_PREFIX_BYTES = 100, WAITED_ROUND_TRIPS = 4, MOST_GATHERED_BYTES = 128 << 20 };

typedef enum stage {
  STAGE_SUBSCRIBING, /* to the channel of the answers */
  STAGE_PUBLISHING,
  STAGE_GATHERING,
  STAGE_READING_ROSTERS,
  STAGE_OVER,
} stage;

/* Commands that went out together, one to each server. They may outlive their inquiry. */
typedef struct volley {
  struct inquiry_progress *progress; /* NULL once it has lost interest */
  size_t open_count, success_count;
  int64_t sent_us, most_listeners;
  bool is_denied;
} volley;

typedef struct inquiry_progress {
  list_node link;
  inquiry *result;
  query *asking;
  engine_core *core;
  void (*on_done)(inquiry *self);
  char channel[INQUIRY_CHANNEL_BYTES];
  buffer question;
  size_t addressee_count, subscription_count, expected_count, gathered_bytes;
  stage stage;
  int64_t wait_us, asked_us, stage_ends_us, retry_us;
  volley *volley;
} progress;

static size_t majority_of(const progress *self) {
  return inquiry_server_count(self->asking->locks) / 2 + 1;
}

static const char *show_prefix(const progress *self, char space[SHOWN_PREFIX_BYTES]) {
  return printable(space, SHOWN_PREFIX_BYTES, self->channel, self->asking->locks->prefix_len);
}

static void step_soon(progress *self) {
  read_clock(self->asking->locks);
  query_set_alarm(self->asking, 0);
}

/* ---- Who has answered ---- */

/* Until the end they are in the order of their ids. NULL if it is known, or there is no room. */
static respondent *add_respondent(inquiry *result, uint64_t engine_id) {
  size_t count = result->respondent_count;
  size_t low = 0;
  for (size_t high = count; low < high;) {
    size_t middle = (low + high) / 2;
    if (result->respondents[middle].engine_id == engine_id) return NULL;
    if (result->respondents[middle].engine_id < engine_id) low = middle + 1;
    if (result->respondents[middle].engine_id > engine_id) high = middle;
  }
  if (count == INQUIRY_MAX_ENGINES) return NULL;
  if ((count & (count - 1)) == 0) {
    respondent *grown = reallocarray(result->respondents, 2 * count + 1, sizeof *grown);
    if (grown == NULL) return NULL;
    result->respondents = grown;
  }
  respondent *added = &result->respondents[low];
  memmove(added + 1, added, (count - low) * sizeof *added);
  result->respondent_count++;
  *added = (respondent){engine_id, .answer = VIEW_OF("")};
  return added;
}

static void take_answer(progress *self, bytes_view message) {
  const char *engine_id = take_field(&message);
  const char *pid = take_field(&message);
  const char *host = take_field(&message);
  const char *state = take_field(&message);
  if (pid == NULL || state == NULL || message.len > INQUIRY_MAX_ANSWER_BYTES ||
      self->gathered_bytes > MOST_GATHERED_BYTES)
    return;
  char *text = message.len > 0 ? allocate_zeroed(message.len + 1) : NULL;
  if (message.len > 0 && text == NULL) return;
  respondent *added = add_respondent(self->result, strtoull(engine_id, NULL, 16));
  if (added == NULL) return free(text);
  added->pid = max_i64(count_of_digits(view_of_string(pid), INT32_MAX), 0);
  snprintf(added->host, sizeof added->host, "%s", host);
  added->state = state[0] == RESPONDENT_ANSWERED ? RESPONDENT_ANSWERED : RESPONDENT_DECLINED;
  if (text != NULL)
    added->answer = (bytes_view){memcpy(text, message.bytes, message.len), message.len};
  self->gathered_bytes += message.len;
}

static int compare_ids(const void *engine_id, const void *other) {
  uint64_t a = *(const uint64_t *)engine_id;
  uint64_t b = ((const respondent *)other)->engine_id;
  return (a > b) - (a < b);
}

static void take_roster(progress *self, const redisReply *reply) {
  inquiry *result = self->result;
  roster_entry entry;
  int64_t asked_ms_ago = (leasedog_now_us() - self->asked_us) / US_PER_MS;
  for (size_t at = 0; roster_next_entry(reply, &at, &entry);) {
    if (entry.age_ms < asked_ms_ago) continue;
    respondent *who = add_respondent(result, entry.engine_id);
    if (who != NULL) {
      who->state = RESPONDENT_SILENT;
      who->pid = entry.pid;
      who->silent_ms = entry.silent_ms;
      snprintf(who->host, sizeof who->host, "%.*s", (int)entry.host.len, entry.host.bytes);
    } else if (result->respondent_count > 0) {
      who = bsearch(&entry.engine_id, result->respondents, result->respondent_count, sizeof *who,
                    compare_ids);
    }
    if (who == NULL || who->state != RESPONDENT_SILENT) continue;
    who->roster_count++;
    who->silent_ms = min_i64(who->silent_ms, entry.silent_ms);
  }
}

/* An engine that has closed may not have waited to leave the roster of a quorum's slow server. */
static void settle_silent(progress *self) {
  inquiry *result = self->result;
  bool is_quorum = self->asking->locks->store.quorum_size != 0;
  size_t count = 0;
  for (size_t i = 0; i < result->respondent_count; i++) {
    const respondent *who = &result->respondents[i];
    bool is_silent = who->state == RESPONDENT_SILENT;
    bool has_left = self->volley->success_count >= who->roster_count + majority_of(self);
    if (is_silent && is_quorum && has_left) continue;
    result->unnamed_count -= is_silent && result->unnamed_count > 0;
    result->respondents[count++] = *who;
  }
  result->respondent_count = count;
}

static int compare_respondents(const void *left, const void *right) {
  const respondent *a = left;
  const respondent *b = right;
  int by_host = strcmp(a->host, b->host);
  if (by_host != 0) return by_host;
  if (a->pid != b->pid) return a->pid < b->pid ? -1 : 1;
  return (a->engine_id > b->engine_id) - (a->engine_id < b->engine_id);
}

/* ---- Commands ---- */

static void on_reply(const redisReply *reply, const store_result *failure, void *data) {
  volley *sent = data;
  progress *self = sent->progress;
  if (--sent->open_count == 0 && self == NULL) free(sent);
  if (self == NULL) return;
  char *detail = self->result->detail;
  if (reply == NULL) {
    sent->is_denied |= failure->code == STORE_DENIED;
    snprintf(detail, sizeof self->result->detail, "%s", failure->text);
  } else if (reply_is_error(reply)) {
    sent->is_denied |= reply_is_forbidden(reply);
    snprintf(detail, sizeof self->result->detail, NEEDED_RIGHTS ", and Redis answered: %s",
             show_prefix(self, (char[SHOWN_PREFIX_BYTES]){0}), REPLY_ERROR_TEXT(reply));
  } else {
    sent->success_count++;
    sent->most_listeners = max_i64(sent->most_listeners, reply_number(reply));
    if (self->stage == STAGE_READING_ROSTERS) take_roster(self, reply);
  }
  step_soon(self);
}

static void drop_volley(progress *self) {
  if (self->volley != NULL) self->volley->progress = NULL;
  if (self->volley != NULL && self->volley->open_count == 0) free(self->volley);
  self->volley = NULL;
}

static void end_with(progress *self, leasedog_outcome outcome) {
  self->result->outcome = outcome;
  self->stage = STAGE_OVER;
}

/* An empty message to ourselves shows a missing right at once, which a subscription does not. */
static bool send_to(progress *self, size_t server) {
  redis_client *redis = self->core->redis;
  if (self->stage == STAGE_READING_ROSTERS)
    return redis_client_read_roster(redis, server, on_reply, self->volley);
  bool asks = self->stage == STAGE_PUBLISHING;
  const char *channel = asks ? self->core->inquiries.fleet_channel : self->channel;
  return redis_client_publish(redis, server, view_of_string(channel),
                              (bytes_view){self->question.bytes, asks ? self->question.len : 0},
                              on_reply, self->volley);
}

static void send_volley(progress *self) {
  drop_volley(self);
  self->retry_us = NEVER_US;
  self->volley = malloc(sizeof *self->volley);
  if (self->volley == NULL) return end_with(self, LEASEDOG_EXHAUSTED);
  *self->volley = (volley){self, .sent_us = self->asking->locks->now_us};
  size_t count = self->stage == STAGE_READING_ROSTERS ? query_primary_count(self->asking)
                                                      : inquiry_server_count(self->asking->locks);
  for (size_t i = 0; i < count; i++) self->volley->open_count += send_to(self, i);
}

/* ---- The stages. Each returns false if there is nothing to do but wait. ---- */

static void begin_stage(progress *self, stage next, int64_t longest_us) {
  self->stage = next;
  self->stage_ends_us = self->asking->locks->now_us + longest_us;
  if (next != STAGE_GATHERING) send_volley(self);
}

static bool give_up_or_retry(progress *self) {
  const volley *sent = self->volley;
  const locks *all = self->asking->locks;
  bool has_failed = sent->success_count + sent->open_count < majority_of(self);
  if (has_failed && sent->is_denied) {
    end_with(self, LEASEDOG_DENIED);
  } else if (all->now_us >= self->stage_ends_us) {
    bool was_heard = sent->success_count >= majority_of(self);
    char *detail = self->result->detail;
    const char *place = all->store.address(all->store.self);
    if (was_heard) {
      snprintf(detail, sizeof self->result->detail,
               "Redis at %s has not confirmed a subscription; " NEEDED_RIGHTS, place,
               show_prefix(self, (char[SHOWN_PREFIX_BYTES]){0}));
    } else if (detail[0] == '\0') {
      snprintf(detail, sizeof self->result->detail, "no answer from Redis at %s", place);
    }
    end_with(self, LEASEDOG_UNAVAILABLE);
  } else if (all->now_us >= self->retry_us) {
    send_volley(self);
  } else if (has_failed && self->retry_us == NEVER_US) {
    self->retry_us = all->now_us + RETRY_PAUSE_US;
  } else {
    return false;
  }
  return true;
}

static bool step_subscribing(progress *self) {
  if (self->volley->success_count < majority_of(self) ||
      self->subscription_count < majority_of(self))
    return give_up_or_retry(self);
  self->asked_us = self->asking->locks->now_us;
  begin_stage(self, STAGE_PUBLISHING, self->asking->timeout_us);
  return true;
}

/* Redis says how many heard the question, so there is no need to wait once they have answered. */
static bool step_publishing(progress *self) {
  const volley *sent = self->volley;
  if (sent->success_count < majority_of(self)) return give_up_or_retry(self);
  self->expected_count = (size_t)sent->most_listeners;
  if (self->addressee_count > 0 && self->addressee_count < self->expected_count)
    self->expected_count = self->addressee_count;
  self->wait_us += WAITED_ROUND_TRIPS * (self->asking->locks->now_us - sent->sent_us);
  begin_stage(self, STAGE_GATHERING, self->wait_us);
  return true;
}

static bool step_gathering(progress *self) {
  inquiry *result = self->result;
  bool is_short = result->respondent_count < self->expected_count;
  if (is_short && self->asking->locks->now_us < self->stage_ends_us) return false;
  result->unnamed_count = is_short ? self->expected_count - result->respondent_count : 0;
  if (self->addressee_count > 0) end_with(self, LEASEDOG_OK);
  if (self->addressee_count == 0) begin_stage(self, STAGE_READING_ROSTERS, self->wait_us);
  return true;
}

/* A roster that cannot be read only leaves the silent without their names. */
static bool step_reading_rosters(progress *self) {
  const locks *all = self->asking->locks;
  bool has_enough = all->store.quorum_size != 0 && self->volley->success_count >= majority_of(self);
  if (has_enough) self->stage_ends_us = min_i64(self->stage_ends_us, all->now_us + RETRY_PAUSE_US);
  if (self->volley->open_count > 0 && all->now_us < self->stage_ends_us) return false;
  settle_silent(self);
  end_with(self, LEASEDOG_OK);
  return true;
}

static void conclude(inquiry *result, void (*on_done)(inquiry *self)) {
  inquiry_stop(result);
  if (result->outcome == LEASEDOG_OK) result->detail[0] = '\0';
  if (result->outcome == LEASEDOG_EXHAUSTED) strcpy(result->detail, "out of memory");
  if (result->respondent_count > 0)
    qsort(result->respondents, result->respondent_count, sizeof(respondent), compare_respondents);
  on_done(result);
}

bool inquiry_take_alarm(inquiry *result) {
  static bool (*const steps[])(progress *) = {[STAGE_SUBSCRIBING] = step_subscribing,
                                              [STAGE_PUBLISHING] = step_publishing,
                                              [STAGE_GATHERING] = step_gathering,
                                              [STAGE_READING_ROSTERS] = step_reading_rosters};
  progress *self = result->progress;
  if (self == NULL) return false;
  while (self->stage != STAGE_OVER && steps[self->stage](self)) continue;
  if (self->stage == STAGE_OVER) {
    conclude(result, self->on_done);
  } else {
    int64_t due_us = min_i64(self->stage_ends_us, self->retry_us);
    query_set_alarm(self->asking, due_us - self->asking->locks->now_us);
  }
  return true;
}

/* ---- Its life ---- */

static void write_question(buffer *out, const inquirer *asker, const inquiry_order *order) {
  buffer_printf(out, "%016" PRIx64 "%c%" PRIx64 "%c%s%c", asker->engine_id, 0, asker->serial, 0,
                order->topic, 0);
  for (size_t i = 0; i < order->addressee_count; i++)
    buffer_printf(out, "%016" PRIx64 " ", order->addressees[i]);
  buffer_append(out, "", 1);
  buffer_append(out, order->question.bytes, order->question.len);
}

void inquiry_start(inquiry *result, query *asking, const inquiry_order *order) {
  if (order->question.len > INQUIRY_MAX_QUESTION_BYTES ||
      order->addressee_count > INQUIRY_MAX_ADDRESSEES)
    return query_finish(asking, LEASEDOG_INVALID, "the question to the engines is too long");
  if (asking->is_finished) return;
  progress *self = malloc(sizeof *self);
  if (self == NULL) return query_fail_out_of_memory(asking);
  engine_core *core = CONTAINER_OF(asking->locks, engine_core, locks);
  *self = (progress){.result = result,
                     .asking = asking,
                     .core = core,
                     .on_done = order->on_done,
                     .addressee_count = order->addressee_count,
                     .wait_us = order->wait_us > 0 ? order->wait_us : USUAL_WAIT_US};
  inquirer asker = {core->id, ++core->inquiries.serial};
  write_question(&self->question, &asker, order);
  inquiry_destroy(result);
  result->progress = self;
  list_append(&core->inquiries.under_way, &self->link);
  const store *redis = &asking->locks->store;
  redis->subscribe(redis->self, &(store_channel){.name = inquirer_channel(
                                                     self->channel, &core->inquiries, &asker)});
  begin_stage(self, STAGE_SUBSCRIBING, asking->timeout_us);
  if (self->question.failed) end_with(self, LEASEDOG_EXHAUSTED);
  step_soon(self);
}

void inquiry_stop(inquiry *result) {
  progress *self = result->progress;
  if (self == NULL) return;
  const store *redis = &self->asking->locks->store;
  redis->unsubscribe(redis->self, &(store_channel){.name = view_of_string(self->channel)});
  list_remove(&self->core->inquiries.under_way, &self->link);
  drop_volley(self);
  buffer_destroy(&self->question);
  free(self);
  result->progress = NULL;
}

void inquiry_destroy(inquiry *result) {
  for (size_t i = 0; i < result->respondent_count; i++) {
    if (result->respondents[i].answer.len > 0) free((void *)result->respondents[i].answer.bytes);
  }
  free(result->respondents);
  *result = (inquiry){0};
}

/* ---- What the subscriptions bring ---- */

static progress *find_by_channel(const engine_core *core, bytes_view channel) {
  LIST_FOR_EACH(node, &core->inquiries.under_way) {
    progress *self = CONTAINER_OF(node, progress, link);
    if (views_are_equal(channel, view_of_string(self->channel))) return self;
  }
  return NULL;
}

bool inquiries_on_subscribed(engine_core *core, bytes_view channel) {
  progress *self = find_by_channel(core, channel);
  if (self == NULL) return false;
  self->subscription_count++;
  step_soon(self);
  return true;
}

bool inquiries_on_message(engine_core *core, bytes_view channel, bytes_view message) {
  if (views_are_equal(channel, view_of_string(core->inquiries.fleet_channel))) {
    answering_on_question(core, message);
    return true;
  }
  progress *self = find_by_channel(core, channel);
  if (self == NULL) return false;
  size_t known_count = self->result->respondent_count;
  if (self->stage == STAGE_PUBLISHING || self->stage == STAGE_GATHERING) take_answer(self, message);
  step_soon(self);
  /* A large fleet on a busy Redis is slow, not silent. */
  if (self->stage == STAGE_GATHERING && self->result->respondent_count > known_count) {
    int64_t next_due_us =
        min_i64(core->locks.now_us + self->wait_us, self->asked_us + LONGEST_GATHERING_US);
    self->stage_ends_us = max_i64(self->stage_ends_us, next_due_us);
  }
  return true;
}
