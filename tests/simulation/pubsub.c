/* Subscriptions and messages. Each process has one ordered connection for them. */
#include "checks.h"
#include "fake_redis/keyspace.h"
#include "redis/wire/era.h"
#include "redis/wire/text.h"

typedef struct subscription {
  list_node link;
  sim_process *process;
  short_text channel;
  bool is_wanted, is_in_redis;
} subscription;

typedef struct delivery {
  subscription *to;
  short_text message;
} delivery;

static subscription *find(const sim_process *process, bytes_view channel) {
  LIST_FOR_EACH(node, &process->link->subscriptions) {
    subscription *found = CONTAINER_OF(node, subscription, link);
    if (views_are_equal(view_of_text(&found->channel), channel)) return found;
  }
  return NULL;
}

static void on_confirmation(void *subject) {
  subscription *confirmed = subject;
  if (!confirmed->is_wanted || !confirmed->is_in_redis) return;
  TRACE(confirmed->process->label, "is subscribed to %s", confirmed->channel.bytes);
  locks_on_subscribed(&confirmed->process->locks, view_of_text(&confirmed->channel));
}

static void on_subscribe_arrival(void *subject) {
  subscription *wanted = subject;
  sim_process *process = wanted->process;
  if (!wanted->is_wanted || !process->link->is_up || process->machine.is_dead) return;
  wanted->is_in_redis = true;
  agenda_add(true_now_us + latency_us(), process, on_confirmation, wanted);
}

static void send_subscribe(subscription *wanted) {
  if (!wanted->process->link->has_pubsub) return;
  agenda_add(true_now_us + latency_us(), NULL, on_subscribe_arrival, wanted);
}

void pubsub_subscribe(void *process, const store_channel *channel) {
  bytes_view name = channel->name;
  EXPECT(find(process, name) == NULL, "the store's contract", "subscribed twice to one channel");
  subscription *added = run_allocate(sizeof *added);
  *added = (subscription){.process = process, .is_wanted = true};
  text_set(&added->channel, name);
  list_append(&added->process->link->subscriptions, &added->link);
  send_subscribe(added);
}

void pubsub_unsubscribe(void *process, const store_channel *channel) {
  subscription *removed = find(process, channel->name);
  EXPECT(removed != NULL, "the store's contract", "unsubscribed from an unknown channel");
  removed->is_wanted = false;
  list_remove(&removed->process->link->subscriptions, &removed->link);
}

static void on_delivery(void *subject) {
  const delivery *arrived = subject;
  sim_process *process = arrived->to->process;
  TRACE(process->label, "hears \"%s\" on %s", arrived->message.bytes, arrived->to->channel.bytes);
  seen.happenings[SEEN_MESSAGE]++;
  bytes_view channel = view_of_text(&arrived->to->channel);
  bytes_view key;
  uint64_t serial = 0;
  gate *door = process->link->gate;
  if (view_equals(channel, NAME_ROSTER_CHANNEL)) {
    era_news news;
    if (door != NULL &&
        era_read_notice(&process->sender, view_of_text(&arrived->message), door->key, &news))
      gate_hear(door, &news);
    return;
  }
  if (forced_notice_read(&process->sender, channel, view_of_text(&arrived->message), &key,
                         &serial)) {
    locks_on_forced(&process->locks, key, serial);
  } else {
    locks_on_message(&process->locks, channel, view_of_text(&arrived->message));
  }
  check_forced_notice(process, arrived->message.bytes);
}

int64_t pubsub_publish(bytes_view channel, bytes_view message) {
  int64_t listener_count = 0;
  for (unsigned i = 0; i < world.process_count; i++) {
    sim_process *process = world.processes[i];
    subscription *listener = find(process, channel);
    if (listener == NULL || !listener->is_in_redis) continue;
    listener_count++;
    if (is_cut_off(process) || fault_strikes(FAULT_LOST_MESSAGE)) {
      TRACE("net", "a message for %s is lost", process->label);
      process->deaf_until_us = max_i64(process->deaf_until_us, true_now_us);
      continue;
    }
    delivery *sent = run_allocate(sizeof *sent);
    sent->to = listener;
    text_set(&sent->message, message);
    agenda_add(true_now_us + latency_us() + process->distance_us, process, on_delivery, sent);
  }
  return listener_count;
}

void pubsub_drop(sim_process *process) {
  LIST_FOR_EACH(node, &process->link->subscriptions) {
    CONTAINER_OF(node, subscription, link)->is_in_redis = false;
  }
}

void pubsub_restore(sim_process *process) {
  LIST_FOR_EACH(node, &process->link->subscriptions) {
    send_subscribe(CONTAINER_OF(node, subscription, link));
  }
}

size_t pubsub_count(const sim_process *process) {
  size_t count = 0;
  LIST_FOR_EACH(node, &process->link->subscriptions) count++;
  return count;
}
