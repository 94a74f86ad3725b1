# make fuzz [FUZZ_SECONDS=5] [FUZZERS="url reply"]    libFuzzer, in its own build directory
#
# Each target's corpus grows there from run to run, and an input that fails is saved beside it.

FUZZ_SECONDS ?= 5
FUZZERS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_CC ?= clang
PACKAGES_fuzz := build ci

.PHONY: fuzz run-fuzzers $(FUZZERS:%=fuzz/%)
fuzz: packages
	@$(MAKE) --no-print-directory BUILD=$(BUILD)-fuzz CC='$(FUZZ_CC)' CFLAGS='-O1 -g' \
	  SANITIZE=fuzzer-no-link,address,undefined run-fuzzers

run-fuzzers: $(FUZZERS:%=fuzz/%)

$(FUZZERS:%=$(BUILD)/fuzz/%): $(BUILD)/fuzz/%: $(BUILD)/obj/tests/fuzz/%.o \
    $(BUILD)/libleasedog-internal.a
	@mkdir -p $@-corpus
	$(CC) $(ALL_LDFLAGS) -fsanitize=fuzzer $^ $(LIBRARY_LIBS) -o $@

$(FUZZERS:%=fuzz/%): fuzz/%: $(BUILD)/fuzz/%
	@$< $<-corpus -dict=tests/fuzz/$*.dict -max_total_time=$(FUZZ_SECONDS) -max_len=1024 \
	  -timeout=30 -malloc_limit_mb=16 -artifact_prefix=$<- >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "$*: $$(tail -n 1 $<.log)"
