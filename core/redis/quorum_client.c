#include "redis/quorum_client.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/memory.h"
#include "quorum/quorum.h"
#include "redis/net/network.h"

typedef struct seat {
  quorum_client *owner;
  redis_client *client;
  address name;
  bool is_warned_of;
} seat;

struct quorum_client {
  quorum *votes;
  reactor *events;
  redis_listener listener;
  timer_watcher timer;
  bool is_connected; /* as the listener was last told */
  size_t count;
  seat seats[QUORUM_MOST_SERVERS];
};

/* ---- What each server's client reports. The engine hears of the majority. ---- */

static size_t index_of(const seat *server) { return (size_t)(server - server->owner->seats); }
static const redis_listener *listener_of(void *server) {
  return &((seat *)server)->owner->listener;
}

static bool report_trouble(quorum_client *self) {
  store_result trouble = quorum_find_trouble(self->votes);
  if (trouble.code == STORE_OK) return false;
  self->is_connected = false;
  self->listener.on_connect_failed(self->listener.self, outcome_of_connecting(trouble.code),
                                   trouble.text);
  return true;
}

static void report_if_connected(quorum_client *self) {
  if (report_trouble(self) || self->is_connected || !quorum_is_connected(self->votes)) return;
  self->is_connected = true;
  self->listener.on_link_up(self->listener.self, (key_filter){0});
}

static void on_link_up(void *context, key_filter keys) {
  (void)keys;
  seat *server = context;
  server->is_warned_of = false;
  quorum_on_link_up(server->owner->votes, index_of(server), redis_client_identity(server->client));
  report_if_connected(server->owner);
}

static void on_link_down(void *context, key_filter keys, const char *cause) {
  seat *server = context;
  quorum_client *self = server->owner;
  if (!quorum_on_link_down(self->votes, index_of(server), cause)) return;
  self->is_connected = false;
  store_result trouble = quorum_find_trouble(self->votes);
  self->listener.on_link_down(self->listener.self, keys,
                              trouble.code != STORE_OK ? trouble.text : cause);
}

static void on_connect_failed(void *context, leasedog_outcome outcome, const char *cause) {
  seat *server = context;
  quorum_client *self = server->owner;
  store_code code = outcome == LEASEDOG_DENIED    ? STORE_DENIED
                    : outcome == LEASEDOG_INVALID ? STORE_INVALID
                                                  : STORE_UNAVAILABLE;
  quorum_on_connect_failed(self->votes, index_of(server), code, cause);
  report_if_connected(self);
  if (!self->is_connected || server->is_warned_of) return;
  server->is_warned_of = true;
  self->listener.on_notice(self->listener.self, LEASEDOG_NOTICE_WARNING,
                           CAUSE("the quorum goes on without one of its servers: %s", cause));
}

static void on_subscribed(void *server, bytes_view channel) {
  listener_of(server)->on_subscribed(listener_of(server)->self, channel);
}

static void on_message(void *server, bytes_view channel, bytes_view message) {
  if (quorum_on_message(((seat *)server)->owner->votes, index_of(server), channel))
    listener_of(server)->on_message(listener_of(server)->self, channel, message);
}

static void on_forced(void *server, bytes_view key, uint64_t serial) {
  listener_of(server)->on_forced(listener_of(server)->self, key, serial);
}

static gate *find_gate(void *context, const char *era_key) {
  const seat *server = context;
  return quorum_find_gate(server->owner->votes, index_of(server), era_key);
}

static void on_notice(void *server, leasedog_notice_type type, const char *message) {
  listener_of(server)->on_notice(listener_of(server)->self, type, message);
}

static int64_t backoff_us(void *server, unsigned attempt) {
  return listener_of(server)->backoff_us(listener_of(server)->self, attempt);
}

static int64_t command_timeout_us(void *server) {
  return listener_of(server)->command_timeout_us(listener_of(server)->self);
}

static bool is_witness(void *server) {
  const redis_listener *listener = listener_of(server);
  return listener->is_witness != NULL && listener->is_witness(listener->self);
}

static bool is_idle(void *server) {
  return listener_of(server)->is_idle(listener_of(server)->self);
}

/* ---- The client ---- */

static int compare_seats(const void *a, const void *b) {
  return strcmp(((const seat *)a)->name.text, ((const seat *)b)->name.text);
}

/* Engines may list the servers in any order, and in either case. */
static void name_seats(quorum_client *self, const redis_url *url) {
  self->count = url->host_count;
  for (size_t i = 0; i < self->count; i++) {
    self->seats[i] = (seat){.owner = self, .name = url->hosts[i]};
    for (char *at = self->seats[i].name.text; *at != '\0'; at++)
      *at = (char)tolower((unsigned char)*at);
  }
  qsort(self->seats, self->count, sizeof(seat), compare_seats);
}

static leasedog_outcome open_seats(quorum_client *self, const leasedog_config *config,
                                   uint64_t engine_id) {
  quorum_server servers[QUORUM_MOST_SERVERS];
  for (seat *server = self->seats; server < self->seats + self->count; server++) {
    redis_listener listener = {.self = server,
                               .on_link_up = on_link_up,
                               .on_link_down = on_link_down,
                               .on_connect_failed = on_connect_failed,
                               .on_subscribed = on_subscribed,
                               .on_message = on_message,
                               .on_forced = on_forced,
                               .find_gate = self->listener.locks != NULL ? find_gate : NULL,
                               .on_notice = on_notice,
                               .backoff_us = backoff_us,
                               .command_timeout_us = command_timeout_us,
                               .is_witness = is_witness,
                               .is_idle = self->listener.is_idle != NULL ? is_idle : NULL,
                               .seat = index_of(server)};
    leasedog_outcome outcome =
        redis_client_open_voter(config, &server->name, self->seats[0].client, engine_id,
                                self->events, &listener, &server->client);
    if (outcome != LEASEDOG_OK) return outcome;
    servers[index_of(server)] =
        (quorum_server){redis_client_store(server->client), server->name.text};
  }
  self->votes =
      quorum_create(self->listener.locks, servers, self->count, QUORUM_MOST_UNSENT_ATTEMPTS);
  return self->votes != NULL ? LEASEDOG_OK : fail_out_of_memory();
}

leasedog_outcome quorum_client_open(const leasedog_config *config, const redis_url *url,
                                    uint64_t engine_id, reactor *events,
                                    const redis_listener *listener, quorum_client **client) {
  quorum_client *self = allocate_zeroed(sizeof *self);
  if (self == NULL) return fail_out_of_memory();
  self->events = events;
  self->listener = *listener;
  name_seats(self, url);
  leasedog_outcome outcome = open_seats(self, config, engine_id);
  if (outcome == LEASEDOG_OK) *client = self;
  if (outcome != LEASEDOG_OK) quorum_client_close(self);
  return outcome;
}

void quorum_client_close(quorum_client *self) {
  if (self->votes != NULL) quorum_close(self->votes);
  for (size_t i = 0; i < self->count; i++) {
    if (self->seats[i].client != NULL) redis_client_close(self->seats[i].client);
  }
  quorum_destroy(self->votes);
  reactor_stop_timer(self->events, &self->timer);
  free(self);
}

/* A client that fails a request as it flushes may bring more for one that has had its turn. */
void quorum_client_flush(quorum_client *self) {
  quorum_flush(self->votes);
  do {
    for (size_t i = 0; i < self->count; i++) redis_client_flush(self->seats[i].client);
  } while (quorum_flush(self->votes));
  int64_t due_us = quorum_next_due_us(self->votes);
  if (due_us != NEVER_US && !(reactor_timer_is_set(&self->timer) && self->timer.due_us <= due_us))
    reactor_set_timer(self->events, &self->timer, due_us);
}

store quorum_client_store(const quorum_client *self) { return quorum_store(self->votes); }

bool quorum_client_is_connected(const quorum_client *self) {
  return quorum_is_connected(self->votes);
}

size_t quorum_client_count(const quorum_client *self) { return self->count; }

redis_client *quorum_client_server(const quorum_client *self, size_t index) {
  return self->seats[index < self->count ? index : 0].client;
}
