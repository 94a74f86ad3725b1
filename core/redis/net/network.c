#include "redis/net/network.h"

#include <stdarg.h>
#include <stdio.h>

void network_warn_once(network *net, warning which, const char *format, ...) {
  if (net->is_closing || net->warnings_given & (1U << which)) return;
  net->warnings_given |= 1U << which;
  char message[CAUSE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  net->listener.on_notice(net->listener.self, LEASEDOG_NOTICE_WARNING, message);
}

const char *format_cause(char out[CAUSE_BYTES], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(out, CAUSE_BYTES, format, arguments);
  va_end(arguments);
  return out;
}
