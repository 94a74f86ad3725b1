# make bench-policy [POLICY_ROUNDS=n]   what policy functions cost in pipelined throughput

POLICY_ROUNDS ?= 15

.PHONY: bench-policy
bench-policy: all
	@$(TEST_ENV) $(LUAJIT) tests/bench/policy_cost.lua $(POLICY_ROUNDS)
