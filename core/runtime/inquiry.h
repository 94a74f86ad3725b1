/* An inquiry puts one question to the other engines over pub/sub, and gathers their answers. So an
 * engine says nothing about itself until somebody asks, and a dead one leaves nothing behind.
 *
 * The engines that have the same key prefix and database are a *fleet*, and listen on one channel.
 * inquiry.c asks, and answering.c answers. Everything here is on the loop side. */
#pragma once

#include "base/reactor.h"
#include "lock/query.h"

typedef struct engine_core engine_core;

enum {
  INQUIRY_MAX_QUESTION_BYTES = 4096,
  INQUIRY_MAX_ANSWER_BYTES = 32768,
  INQUIRY_MAX_ENGINES = 10000, /* further ones count as unnamed */
  INQUIRY_MAX_ADDRESSEES = 64,
  INQUIRY_CHANNEL_BYTES = LEASEDOG_MAX_NAME_BYTES + 96,
  INQUIRY_HOST_BYTES = 72,
};

/* ---- Asking ---- */

typedef enum respondent_state {
  RESPONDENT_ANSWERED = 'a',
  RESPONDENT_DECLINED = 'd', /* the question does not concern it, or it does not know the topic */
  RESPONDENT_SILENT = 's',   /* the roster says that it holds locks */
} respondent_state;

/* All of it is other people's text. */
typedef struct respondent {
  uint64_t engine_id;
  int64_t pid;
  char host[INQUIRY_HOST_BYTES];
  respondent_state state;
  int64_t silent_ms;   /* since the roster last heard from a silent one; else 0 */
  size_t roster_count; /* how many rosters have a silent one */
  bytes_view answer;   /* a NUL follows it */
} respondent;

typedef struct inquiry inquiry;

typedef struct inquiry_order {
  const char *topic;
  bytes_view question;
  const uint64_t *addressees; /* with a count of 0, the whole fleet */
  size_t addressee_count;
  int64_t wait_us; /* for each next answer; 0 for a second */
  /* Everybody has answered, the time is up, or it has failed. This may start it again. */
  void (*on_done)(inquiry *self);
} inquiry_order;

/* Embed one, zeroed, beside a query. It uses that query's alarm while it is under way. The query's
 * on_alarm must begin with inquiry_take_alarm(), and its on_finish must call inquiry_stop(). */
struct inquiry {
  /* The result, which lasts until the next start or inquiry_destroy(). */
  leasedog_outcome outcome; /* OK, DENIED, UNAVAILABLE or EXHAUSTED */
  char detail[ERROR_MESSAGE_BYTES];
  respondent *respondents; /* by host and pid. If it had addressees, none is SILENT */
  size_t respondent_count;
  size_t unnamed_count; /* at least so many more listen, but have not answered */

  struct inquiry_progress *progress; /* NULL unless it is under way */
};

/* Copies the order. on_done follows from a later alarm, unless the query ends first. */
void inquiry_start(inquiry *result, query *asking, const inquiry_order *order);

/* False if the alarm was not the inquiry's. */
bool inquiry_take_alarm(inquiry *result);

void inquiry_stop(inquiry *result);

/* Either side, once it has stopped. */
void inquiry_destroy(inquiry *result);

/* ---- Answering ---- */

/* Where an answer goes. A topic may keep a copy, and answer later. */
typedef struct inquirer {
  uint64_t engine_id, serial;
} inquirer;

/* Renewals wait while `answer` runs, so long work has to be spread over turns. Anybody who may
 * publish can ask, and a question may come twice. */
typedef struct inquiry_topic {
  const char *name;
  void (*answer)(engine_core *core, const inquirer *asker, bytes_view question);
} inquiry_topic;

/* Ends with a NULL name. It stands in inspect/topics.c, above all that it has to know. */
extern const inquiry_topic inquiry_topics[];

/* One or the other, once. An answer that is too long is declined. */
void inquiry_answer(engine_core *core, const inquirer *asker, bytes_view answer);
void inquiry_decline(engine_core *core, const inquirer *asker);

/* An engine listens from its first request for a lock, or a second after it opened, so a command
 * that only looks at Redis is no part of the fleet. This has it listen at once. */
void inquiries_listen(engine_core *core);

/* ---- For the runtime ---- */

enum { REMEMBERED_QUESTION_COUNT = 32 };

typedef struct inquiries {
  char *fleet_channel;
  bool is_listening, was_subscribed;
  timer_watcher listen_timer;
  inquirer latest[REMEMBERED_QUESTION_COUNT]; /* each server of a quorum brings the same question */
  size_t question_count;
  int64_t allowance_used_us;
  size_t unconfirmed_bytes[QUORUM_MOST_SERVERS]; /* of answers */
  list under_way;
  uint64_t serial;
} inquiries;

/* False if memory ran out. */
bool inquiries_open(engine_core *core, const char *prefix);

/* After Redis's client has closed. */
void inquiries_close(engine_core *core);

/* Each is true if it has dealt with the event. */
bool inquiries_on_subscribed(engine_core *core, bytes_view channel);
bool inquiries_on_message(engine_core *core, bytes_view channel, bytes_view message);

/* ---- Between inquiry.c and answering.c ----
 *
 * A message is fields that each end in a NUL, and then its text:
 *
 *   question  <engine id> <serial> <topic> <the addressees' ids, with a space after each>
 *   answer    <engine id> <pid> <host> <a respondent_state> */

static inline size_t inquiry_server_count(const locks *all) {
  return all->store.quorum_size != 0 ? all->store.quorum_size : 1;
}

bytes_view inquirer_channel(char space[INQUIRY_CHANNEL_BYTES], const inquiries *own,
                            const inquirer *asker);
void answering_on_question(engine_core *core, bytes_view message);

/* Takes the next field off `rest`. NULL if there is none. */
static inline const char *take_field(bytes_view *rest) {
  const char *field = rest->bytes;
  const char *end = rest->len > 0 ? memchr(field, '\0', rest->len) : NULL;
  if (end == NULL) return NULL;
  *rest = (bytes_view){end + 1, rest->len - (size_t)(end + 1 - field)};
  return field;
}
