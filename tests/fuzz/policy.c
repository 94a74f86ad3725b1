/* Any text loads as a policy or is refused with a reason: the outline scanner, the advice on
 * mistakes and the sandbox all see it. */
#include "policy/compile/policy.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  policy_source source = {0};
  policy *compiled = NULL;
  leasedog_outcome outcome = source_of_text("fuzz", (const char *)data, size, &source);
  outcome = policy_compile_if_read(outcome, &source, 1, &compiled);
  HOLDS(outcome == LEASEDOG_OK || outcome == LEASEDOG_BAD_POLICY);
  HOLDS(outcome == LEASEDOG_OK || strncmp(leasedog_last_error(), "fuzz", 4) == 0);
  if (outcome == LEASEDOG_OK) policy_free(compiled);
  return 0;
}
