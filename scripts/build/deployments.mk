# make failovers [SCENARIOS=...]: 10,000 locks under the default policy, through real failovers, a
# resharding and partitions. About four minutes.

PACKAGES_failovers := build demo test

.PHONY: failovers
failovers: all
	@$(TEST_ENV) $(LUAJIT) tests/failovers/main.lua $(SCENARIOS)

test-programs: $(BUILD)/tests/stub_resolver.so

$(BUILD)/tests/stub_resolver.so: tests/support/stub_resolver.c | packages
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(WARNING_FLAGS) $(CFLAGS) -fPIC -shared $< -o $@
