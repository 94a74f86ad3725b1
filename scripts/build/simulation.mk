# make simulate [SEEDS=10000] [FIRST_SEED=1] [JOBS=all cores]    SEEDS=1 prints that seed's trace

SEEDS ?= 10000
FIRST_SEED ?= 1
JOBS ?= $(shell nproc)
PACKAGES_simulate := build

FAKE_REDIS_OBJECTS := $(call objects,$(wildcard tests/simulation/fake_redis/*.c))
LUAJIT_LIBS = $(shell $(PKG_CONFIG) --libs luajit)

$(BUILD)/tests/simulate: $(call objects,$(wildcard tests/simulation/*.c)) $(FAKE_REDIS_OBJECTS) \
    $(BUILD)/tests/libleasedog-failing.a
	$(CC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) $(LUAJIT_LIBS) -lcrypto -o $@

test-programs: $(BUILD)/tests/simulate

.PHONY: simulate
simulate: $(BUILD)/tests/simulate
	@$< $(FIRST_SEED) $(SEEDS) $(JOBS)

$(BUILD)/tests/fake_redis: $(FAKE_REDIS_OBJECTS)
$(BUILD)/tests/fake_redis: TEST_LIBS = $(LUAJIT_LIBS) -lcrypto

# Shows that `make simulate` catches each bug of tests/planted.
.PHONY: simulate-planted
PACKAGES_simulate-planted := build ci
simulate-planted: packages
	+@tests/planted/prove.sh -- simulate
