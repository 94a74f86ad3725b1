# The `leasedog` program. Another area adds an object as a prerequisite, and a library to
# PROGRAM_LIBS, at the cost of loading it at every start of `leasedog run`.

PROGRAM_SOURCES := $(wildcard core/cli/*.c core/cli/*/*.c)

all: $(BUILD)/leasedog

$(BUILD)/leasedog: $(call objects,$(PROGRAM_SOURCES)) $(LIBRARY_OBJECTS)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) -Wl,--as-needed $(LIBRARY_LIBS) $(PROGRAM_LIBS) -o $@

.PHONY: demo
demo: $(BUILD)/leasedog
	@scripts/demo.sh $<
