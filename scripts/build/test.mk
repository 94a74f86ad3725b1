# make test [SPECS=files or directories] [FILTER=Lua pattern of test names] [TEST_JOBS=n]

SPECS ?= tests/spec
TEST_JOBS ?= 4
TEST_PROGRAMS := $(patsubst tests/programs/%.c,$(BUILD)/tests/%,$(wildcard tests/programs/*.c))

comma := ,
SANITIZER_RUNTIME = $(if $(filter address,$(subst $(comma), ,$(SANITIZE))),libasan.so)

# What runs a Lua test tool: $(TEST_ENV) $(LUAJIT) FILE. The caller's LEASEDOG_* are dropped, and
# the default URL leads nowhere, so that no test can reach a Redis that it did not start.
TEST_ENV = env $(addprefix -u ,$(filter LEASEDOG_%,$(.VARIABLES))) -u MAKEFLAGS -u MAKELEVEL \
  LEASEDOG_URL='unix://$(abspath $(BUILD))/no-redis' TEST_BUILD='$(abspath $(BUILD))' \
  LUA_PATH='$(subst $() ,,$(foreach dir,lua tests,$(CURDIR)/$(dir)/?.lua;$(CURDIR)/$(dir)/?/init.lua;));' \
  LUA_CPATH='$(abspath $(BUILD))/lua/?.so;;' UBSAN_OPTIONS=print_stacktrace=1 \
  $(if $(SANITIZER_RUNTIME),TEST_PRELOAD=$(shell $(CC) -print-file-name=$(SANITIZER_RUNTIME)))

.PHONY: test test-programs
test-programs: $(TEST_PROGRAMS) $(BUILD)/tests/shifted_clock.so

test: all test-programs
	@$(TEST_ENV) $(LUAJIT) tests/support/run_specs.lua $(TEST_JOBS) '$(FILTER)' \
	  $$(find $(SPECS) -name '*_spec.lua' | sort)

# A program that needs more sets, for its own target, TEST_LIBS or further object prerequisites.
$(TEST_PROGRAMS): $(BUILD)/tests/%: $(BUILD)/obj/tests/programs/%.o $(BUILD)/libleasedog-internal.a
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(BUILD)/libleasedog-internal.a $(LIBRARY_LIBS) $(TEST_LIBS) -o $@

$(BUILD)/tests/lock_host $(BUILD)/tests/query_host: TEST_LIBS = -lev

# Never sanitized, since Redis loads it too.
$(BUILD)/tests/shifted_clock.so: tests/support/shifted_clock.c | packages
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(WARNING_FLAGS) $(CFLAGS) -fPIC -shared $< -o $@
