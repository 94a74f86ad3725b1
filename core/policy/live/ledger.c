/* A number is its digits and a space. A text is its length as a number, and then its bytes. */
#include "policy/live/ledger.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "policy/compile/glob.h"

#define FLEET "fleet"
enum { FORMAT = 1, MAX_SHORT_TEXT_BYTES = 256 };

typedef struct reader {
  bytes_view rest;
  bool has_failed;
} reader;

static int64_t take_number(reader *in, int64_t most) {
  const char *end = in->rest.len > 0 ? memchr(in->rest.bytes, ' ', in->rest.len) : NULL;
  size_t len = end != NULL ? (size_t)(end - in->rest.bytes) : 0;
  int64_t number = count_of_digits((bytes_view){in->rest.bytes, len}, most);
  in->has_failed |= number < 0;
  if (in->has_failed || end == NULL) return 0;
  in->rest = (bytes_view){end + 1, in->rest.len - len - 1};
  return number;
}

static bytes_view take_text(reader *in, int64_t most_bytes) {
  size_t len = (size_t)take_number(in, most_bytes);
  in->has_failed |= len > in->rest.len;
  if (in->has_failed) return VIEW_OF("");
  in->rest = (bytes_view){in->rest.bytes + len, in->rest.len - len};
  return (bytes_view){in->rest.bytes - len, len};
}

int64_t ledger_stamp_of(bytes_view bytes) {
  reader in = {.rest = bytes};
  int64_t stamp = take_number(&in, LEDGER_MAX_STAMP);
  return in.has_failed && bytes.len > 0 ? -1 : stamp;
}

static bool has_version(ledger *self, int64_t number) {
  return number == 0 || ledger_find(self, number) != NULL;
}

bool ledger_read(bytes_view bytes, ledger *into) {
  *into = (ledger){.canary_hosts = VIEW_OF("")};
  if (bytes.len == 0) return true;
  reader in = {.rest = bytes};
  into->stamp = take_number(&in, LEDGER_MAX_STAMP);
  if (take_number(&in, FORMAT) != FORMAT) return false;
  into->last_number = take_number(&in, LEDGER_MAX_STAMP);
  into->stable = take_number(&in, into->last_number);
  into->canary = take_number(&in, into->last_number);
  into->canary_hosts = take_text(&in, MAX_SHORT_TEXT_BYTES);
  into->canary_percent = take_number(&in, 100);
  into->canary_top_rank = take_number(&in, TOP_RANK);
  while (!in.has_failed && in.rest.len > 0 && into->count < LEDGER_MAX_VERSIONS) {
    pushed_version *next = &into->versions[into->count++];
    next->number = take_number(&in, into->last_number);
    next->previous = take_number(&in, into->last_number);
    next->stamp = take_number(&in, LEDGER_MAX_STAMP);
    next->author = take_text(&in, MAX_SHORT_TEXT_BYTES);
    next->label = take_text(&in, MAX_SHORT_TEXT_BYTES);
    next->text = take_text(&in, LEASEDOG_MAX_POLICY_BYTES);
    in.has_failed |= next->number == 0;
  }
  return !in.has_failed && in.rest.len == 0 && has_version(into, into->stable) &&
         has_version(into, into->canary);
}

static void write_text(buffer *out, bytes_view text) {
  buffer_printf(out, "%zu ", text.len);
  buffer_append(out, text.bytes, text.len);
}

static bool is_in_force(const ledger *self, const pushed_version *version) {
  return version->number == self->stable || version->number == self->canary;
}

void ledger_write(buffer *out, const ledger *self, bool only_in_force) {
  buffer_printf(out, "%" PRId64 " %d %" PRId64 " %" PRId64 " %" PRId64 " ", self->stamp, FORMAT,
                self->last_number, self->stable, self->canary);
  write_text(out, self->canary_hosts);
  buffer_printf(out, "%" PRId64 " %" PRId64 " ", self->canary_percent, self->canary_top_rank);
  for (const pushed_version *each = self->versions; each < self->versions + self->count; each++) {
    if (only_in_force && !is_in_force(self, each)) continue;
    buffer_printf(out, "%" PRId64 " %" PRId64 " %" PRId64 " ", each->number, each->previous,
                  each->stamp);
    write_text(out, each->author);
    write_text(out, each->label);
    write_text(out, each->text);
  }
}

pushed_version *ledger_find(ledger *self, int64_t number) {
  for (size_t i = 0; i < self->count; i++) {
    if (self->versions[i].number == number) return &self->versions[i];
  }
  return NULL;
}

int64_t ledger_add(ledger *self, pushed_version added) {
  size_t text_bytes = added.text.len;
  for (size_t i = 0; i < self->count; i++) text_bytes += self->versions[i].text.len;
  while (self->count == LEDGER_MAX_VERSIONS || text_bytes > LEDGER_MAX_TEXT_BYTES) {
    pushed_version *last = &self->versions[--self->count];
    pushed_version *oldest = self->versions;
    while (oldest < last && is_in_force(self, oldest)) oldest++;
    text_bytes -= oldest->text.len;
    memmove(oldest, oldest + 1, (size_t)(last - oldest) * sizeof *oldest);
  }
  added.number = ++self->last_number;
  self->versions[self->count++] = added;
  return added.number;
}

bool ledger_fits_canary(const ledger *self, uint64_t engine_id, const char *host) {
  bytes_view hosts = self->canary_hosts;
  return hosts.len > 0 ? glob_matches(hosts.bytes, hosts.len, host, strlen(host))
                       : rank_of(engine_id) <= self->canary_top_rank;
}

int64_t ledger_choose(const ledger *self, uint64_t engine_id, const char *host) {
  return self->canary != 0 && ledger_fits_canary(self, engine_id, host) ? self->canary
                                                                        : self->stable;
}

const char *fleet_name_in(const char *policy) {
  if (policy == NULL) return NULL;
  if (strcmp(policy, FLEET) == 0) return USUAL_FLEET_NAME;
  return strncmp(policy, FLEET ":", strlen(FLEET ":")) == 0 ? policy + strlen(FLEET ":") : NULL;
}

leasedog_outcome fleet_check_name(const char *name) {
  size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-");
  if (len > 0 && len <= LEDGER_MAX_NAME_BYTES && name[len] == '\0') return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID,
              "\"%s\" cannot name a pushed policy; use 1 to %d letters, digits and _ . -",
              PRINTABLE(name, strlen(name)), LEDGER_MAX_NAME_BYTES);
}

leasedog_outcome source_of_version(const char *name, const pushed_version *version,
                                   policy_source *source) {
  char origin[ORIGIN_BYTES];
  snprintf(origin, sizeof origin, FLEET ":%s#%" PRId64, name,
           version != NULL ? version->number : 0);
  if (version != NULL)
    return source_of_text(origin, version->text.bytes, version->text.len, source);
  leasedog_outcome outcome = source_read("default", source);
  memcpy(source->origin, origin, sizeof origin);
  return outcome;
}
