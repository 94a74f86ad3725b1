/* The guarantees as checks. Each ends the run if it fails; claims.c has those on Redis's keys. */
#pragma once

#include "network.h"

/* ---- event_checks.c: what callers are told ---- */

/* Also moves the request to its next stage. */
void check_event(sim_request *request, const hold_event *event);

/* ---- grant_checks.c: who may be granted, and with which token ---- */

void check_grant(const sim_request *request);

/* Whether they have one engine and owner. */
bool are_relatives(const sim_request *a, const sim_request *b);

/* Whether they may not hold one name at once. Permits are counted instead. */
bool requests_conflict(const sim_request *a, const sim_request *b);

/* ---- queries.c: what becomes of a query and its questions ---- */

sim_query *queries_note_sent(sim_process *process, const sim_name *name, store_operation operation);
void queries_note_answer(sim_query *asked);

/* Redis has run a question. The first comes before its keys are read again, the second after. */
void queries_note_run(const sim_row *ran, store_code code);
void queries_note_sighting(sim_query *asked);

void check_forced_claim(sim_query *asked, const claim *removed);
void check_queries_in_time(const sim_process *process);

/* ---- recovery.c: the gates, and G14 ---- */

void recovery_wake_gate(sim_process *process);
void recovery_on_notice(void *self, leasedog_notice_type type, const char *message);
void recovery_note_forgetting(void);
bool recovery_is_shut(void);

/* A check is made, Redis answers it with a report, and its gate gets that. */
void recovery_note_prepared(sim_call *check, const sim_process *process);
void recovery_note_check_run(sim_call *check);
void recovery_note_report(const sim_call *check);

void check_gate_in_time(sim_process *process);

/* ---- safety_checks.c: what must never happen ---- */

void check_after_step(void);
void check_after_turn(const sim_process *process);
void check_submission(sim_process *process, const lock_request *submitted);
void check_link_down(const sim_process *process);
void check_forced_notice(const sim_process *process, const char *message);
void check_at_rest(const sim_process *process);

/* ---- progress_checks.c: what must happen in time, where no fault is in the way ---- */

/* Nothing has changed since the last step, except the time. */
void check_before_step(void);
void check_redis_is_clean(void);

/* ---- turn_checks.c ---- */

void check_turns(const sim_call *call, const sim_row *ran, const store_result *result);

/* ---- ask_checks.c. Those with a row come before its name's claims are read again. ---- */

void check_asked(sim_request *holder);
void check_asked_in_time(const sim_request *holder);
void check_asks(const sim_row *ran, const store_result *result);
void check_yield(const sim_row *ran, const claim_set *fresh);

/* Whether a yield has reserved the name for this row's ask. */
bool is_for_heir(const sim_row *ran);
