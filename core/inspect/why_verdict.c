/* Finding a cycle of waits, and saying how sure it is that this is a deadlock. An engine cannot see
 * its host's threads, so only owners prove that the task that holds is the one that waits. */
#include "inspect/why.h"
#include "redis/wire/text.h"

const holding_process *why_process_of(const why_findings *found, const leasedog_holder *holder) {
  for (size_t i = 0; i < found->process_count; i++) {
    const holding_process *process = &found->processes[i];
    if (process->pid == holder->pid && strcmp(process->host, holder->host) == 0) return process;
  }
  return NULL;
}

/* ---- The search ---- */

/* A name leads to another if one of its holders waits for that. */
typedef struct graph {
  uint64_t holders[WHY_MAX_NAMES], waiters[WHY_MAX_NAMES]; /* a bit for each process */
  bool has_inner_waits; /* for a name that the waiter's own process holds */
} graph;

static uint64_t processes_leading(const graph *waits, size_t from, size_t to) {
  return waits->holders[from] & waits->waiters[to] &
         (waits->has_inner_waits ? UINT64_MAX : ~waits->holders[to]);
}

static void draw(const why_findings *found, graph *waits) {
  _Static_assert(WHY_MAX_PROCESSES <= 64, "a process is a bit");
  for (size_t i = 0; i < found->name_count; i++) {
    const leasedog_status *status = &found->names[i]->status;
    for (size_t k = 0; k < status->holder_count; k++) {
      const holding_process *process = why_process_of(found, &status->holders[k]);
      if (process != NULL) waits->holders[i] |= UINT64_C(1) << (process - found->processes);
    }
  }
  for (size_t i = 0; i < found->process_count; i++) {
    for (size_t k = 0; k < found->processes[i].wait_count; k++) {
      int name_index = found->processes[i].waits[k].name_index;
      if (name_index >= 0) waits->waiters[name_index] |= UINT64_C(1) << i;
    }
  }
}

static cycle_step step_between(const why_findings *found, const graph *waits, size_t from,
                               size_t to) {
  const holding_process *process =
      &found->processes[__builtin_ctzll(processes_leading(waits, from, to))];
  const leasedog_holder *holder = found->names[from]->status.holders;
  while (why_process_of(found, holder) != process) holder++;
  const process_wait *wait = process->waits;
  while (wait->name_index != (int)to) wait++;
  return (cycle_step){found->names[from], holder, &wait->told, {-1, -1, -1, OWNERS_UNKNOWN}};
}

/* The shortest one, breadth first. */
static void find_cycle_through(why_findings *found, const graph *waits, size_t first) {
  uint16_t queue[WHY_MAX_NAMES] = {(uint16_t)first};
  uint16_t before[WHY_MAX_NAMES] = {0};
  uint16_t lengths[WHY_MAX_NAMES] = {0};
  lengths[first] = 1;
  for (size_t head = 0, tail = 1; head < tail; head++) {
    size_t from = queue[head];
    if (processes_leading(waits, from, first) != 0) {
      found->cycle_length = lengths[from];
      for (size_t to = first, left = lengths[from]; left > 0; to = from, from = before[from])
        found->cycle[--left] = step_between(found, waits, from, to);
      return;
    }
    for (size_t to = 0; to < found->name_count && lengths[from] < WHY_MAX_ROUNDS; to++) {
      if (lengths[to] != 0 || processes_leading(waits, from, to) == 0) continue;
      lengths[to] = lengths[from] + 1;
      before[to] = (uint16_t)from;
      queue[tail++] = (uint16_t)to;
    }
  }
}

/* Tasks of one process queue for a name all the time, so such waits come second. */
void why_find_cycle(why_findings *found) {
  graph waits = {0};
  draw(found, &waits);
  for (int pass = 0; pass < 2; pass++) {
    waits.has_inner_waits = pass == 1;
    for (size_t i = 0; i < found->name_count && found->cycle_length == 0; i++)
      find_cycle_through(found, &waits, i);
  }
}

/* ---- The verdict ---- */

static const char *find_blind_spot(const why_findings *found) {
  for (size_t i = 0; i < found->name_count; i++) {
    const leasedog_status *status = &found->names[i]->status;
    for (size_t k = 0; k < status->holder_count; k++) {
      const holding_process *process = why_process_of(found, &status->holders[k]);
      if (status->holders[k].pid == 0)
        return "A holder is Redisson's, and cannot be asked what it waits for.";
      if (found->waiters.outcome != LEASEDOG_OK) return "The holders could not be asked.";
      if (found->is_cut_short || (process != NULL && process->has_more))
        return "There are too many waits to follow them all. The oldest form no cycle.";
      if (!why_has_heard(process))
        return "A holder did not answer. It may be dead, stopped, cut off, without pub/sub, or of "
               "an older version.";
    }
  }
  return NULL;
}

static const char *find_doubt(const why_findings *found) {
  if (found->is_unconfirmed) return "A process did not answer the second look.";
  for (size_t i = 0; i < found->cycle_length; i++) {
    const cycle_step *step = &found->cycle[i];
    const cycle_step *next = &found->cycle[(i + 1) % found->cycle_length];
    const leasedog_status *wanted = &next->held->status;
    owner_match owners = step->second_look.owners;
    if (owners == OWNERS_DIFFER)
      return "In one process the hold and the wait have different owners, so the holder may go on.";
    if (strcmp(wanted->kind, "permit") == 0 && (wanted->holder_count > 1 || wanted->count > 0))
      return "One of these is a semaphore, and another of its permits may come free.";
    if (owners == OWNERS_SAME) continue;
    if (view_equals(step->wait->kind, "leader"))
      return "One of the waits is a campaign, which does not usually block its process.";
    if (why_process_of(found, step->holder) == why_process_of(found, next->holder))
      return "A process waits for a lock that it holds. That is usual if it has several tasks.";
  }
  return NULL;
}

static why_verdict judge_cycle(const why_findings *found) {
  why_verdict verdict = {"possible", find_doubt(found), true, -1};
  bool is_proven = true;
  for (const cycle_step *step = found->cycle; step < found->cycle + found->cycle_length; step++) {
    int64_t ends_in_ms = step->second_look.ends_in_ms;
    if (ends_in_ms >= 0 && (verdict.ends_in_ms < 0 || ends_in_ms < verdict.ends_in_ms))
      verdict.ends_in_ms = ends_in_ms;
    is_proven &= step->second_look.owners == OWNERS_SAME;
  }
  if (verdict.reason != NULL) return verdict;
  verdict.deadlock = is_proven ? "certain" : "likely";
  verdict.reason = is_proven ? "Nothing moved between two looks, and each hold has the same owner "
                               "as the wait."
                             : "Nothing moved between two looks. It is a deadlock unless one of "
                               "these holds and waits in different tasks.";
  return verdict;
}

why_verdict why_judge(const why_findings *found) {
  if (found->has_moved) {
    return (why_verdict){"unknown", "A cycle of waits had changed at a second look. Ask again.",
                         false, -1};
  }
  bool is_plain_queue =
      found->cycle_length == 1 && found->cycle[0].second_look.owners == OWNERS_DIFFER;
  if (found->cycle_length > 0 && !is_plain_queue) return judge_cycle(found);
  const char *blind_spot = find_blind_spot(found);
  if (blind_spot != NULL) return (why_verdict){"unknown", blind_spot, false, -1};
  bool is_held = found->names[0]->status.holder_count > 0;
  return (why_verdict){
      "no", is_held ? "No chain of waits from here comes back on itself." : "Nobody holds it.",
      false, -1};
}
