# make simulate [SEEDS=10000] [FIRST_SEED=1] [JOBS=all cores]    SEEDS=1 prints that seed's trace

SEEDS ?= 10000
FIRST_SEED ?= 1
JOBS ?= $(shell nproc)
PACKAGES_simulate := build

FAKE_REDIS_OBJECTS := $(call objects,$(wildcard tests/simulation/fake_redis/*.c))
LUAJIT_LIBS = $(shell $(PKG_CONFIG) --libs luajit)

# The library with its allocations sent to tests/support/failing_allocator.c.
FAILING_LIBRARY := $(BUILD)/tests/libleasedog-failing.a
ALLOCATORS := malloc calloc realloc reallocarray strdup strndup

$(FAILING_LIBRARY): $(BUILD)/libleasedog-internal.a $(call objects,tests/support/failing_allocator.c)
	@mkdir -p $(@D)
	$(OBJCOPY) $(foreach name,$(ALLOCATORS),--redefine-sym $(name)=failing_$(name)) $< $@
	$(AR) rs $@ $(filter %.o,$^)

$(BUILD)/tests/simulate: $(call objects,$(wildcard tests/simulation/*.c)) $(FAKE_REDIS_OBJECTS) \
    $(FAILING_LIBRARY)
	$(CC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) $(LUAJIT_LIBS) -o $@

test-programs: $(BUILD)/tests/simulate

.PHONY: simulate
simulate: $(BUILD)/tests/simulate
	@$< $(FIRST_SEED) $(SEEDS) $(JOBS)
