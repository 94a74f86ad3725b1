#include "lock/stats.h"

void stats_record_contention(lock_stats *stats, bytes_view name) { (void)stats, (void)name; }
