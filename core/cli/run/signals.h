/* The wrapper's signals, read from a descriptor. One that it was started to ignore, as under nohup,
 * stays ignored for it and for the job. */
#pragma once

#include <stdbool.h>

typedef struct received_signal {
  int number; /* 0 if none is pending */
  bool is_from_keyboard;
} received_signal;

/* A descriptor that is readable while a caught signal is pending; -1 with errno set. */
int signals_open(void);

/* From now on, catches those that would end the wrapper. */
void signals_catch_endings(void);

/* From now on, also those of job control, and the job's own news. */
void signals_catch_job_control(void);

bool is_signal_ignored(int signal_number);

received_signal signals_read(int signal_fd);
