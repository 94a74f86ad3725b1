# make bench           leasedog beside Redisson, rueidislock and redsync; needs a JDK, Maven and Go
# make bench-wide      leasedog alone: every kind, interface, deployment and size
# make bench-batching  Redis's CPU a pair, batched and at one lock a call
#
# BENCH='--rounds 3 --seconds 1 --rows pipelined,sequential' shortens a run; BENCH=--help says more.
# PEERS='rueidislock redsync' compares with fewer, and builds only those.
# BASELINE=path/to/leasedog measures another build beside this one.
# BENCH_OUTPUT=directory saves the figures there.

PEERS ?= Redisson rueidislock redsync
GO ?= go
MAVEN ?= mvn
JAVAC ?= javac

PEER_BUILD := $(BUILD)/bench
REDISSON_DRIVER := $(PEER_BUILD)/redisson/RedissonDriver.class
GO_DRIVER := $(PEER_BUILD)/go-driver
RUN_BENCH = @$(TEST_ENV) PEERS='$(PEERS)' BASELINE='$(abspath $(BASELINE))' BENCH_CFLAGS='$(CFLAGS)' \
  $(LUAJIT) tests/bench

PACKAGES_bench := build demo test
PACKAGES_bench-wide := $(PACKAGES_bench)
PACKAGES_bench-batching := $(PACKAGES_bench)

needs = @command -v $(1) >/dev/null || \
  { echo "make bench needs $(2) for $(3); install it, or leave that out of PEERS" >&2; exit 1; }

.PHONY: bench bench-wide bench-batching
bench: all $(BUILD)/tests/bare_client $(if $(filter Redisson,$(PEERS)),$(REDISSON_DRIVER)) \
    $(if $(filter rueidislock redsync,$(PEERS)),$(GO_DRIVER))
	$(RUN_BENCH)/compare.lua $(BENCH)

bench-wide: all nginx haproxy
	$(RUN_BENCH)/wide.lua $(BENCH)

bench-wide: $(PEER_BUILD)/thread_driver
$(PEER_BUILD)/thread_driver: tests/bench/thread_driver.cpp $(wildcard core/include/*) | $(BUILD)/libleasedog.so
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Icore/include $(WARNING_FLAGS) $(CFLAGS) $(ALL_LDFLAGS) $< -L$(BUILD) \
	  -Wl,-rpath,'$$ORIGIN/..' -lleasedog -pthread -o $@

bench-batching: all
	$(RUN_BENCH)/batching.lua $(BENCH)

$(REDISSON_DRIVER): $(wildcard tests/bench/peers/redisson/*)
	$(call needs,$(JAVAC),a JDK of version 17 or later,Redisson)
	$(call needs,$(MAVEN),Maven,Redisson)
	rm -rf $(@D)
	$(MAVEN) -q -B -f $(filter %.xml,$^) -DoutputDirectory=$(abspath $(@D)) \
	  org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
	$(JAVAC) -cp '$(@D)/*' -d $(@D) $(filter %.java,$^)

$(GO_DRIVER): $(wildcard tests/bench/peers/go/*)
	$(call needs,$(GO),Go,rueidislock and redsync)
	cd tests/bench/peers/go && $(GO) build -o $(abspath $@) .

# The engine's share of a game's tick.
.PHONY: bench-tick
PACKAGES_bench-tick := $(PACKAGES_bench)
bench-tick: $(BUILD)/tests/tick_bench
	$(RUN_BENCH)/tick.lua

# How soon an ask reaches the holder, and the yield its asker.
.PHONY: bench-asks
PACKAGES_bench-asks := $(PACKAGES_bench)
bench-asks: all
	$(RUN_BENCH)/asks.lua

# How soon partitions settle, and what reading a group's members costs.
.PHONY: bench-sharing
PACKAGES_bench-sharing := $(PACKAGES_bench)
bench-sharing: all
	$(RUN_BENCH)/sharing.lua $(BENCH)

# How soon a pushed policy reaches 1,000 engines.
.PHONY: bench-pushes
PACKAGES_bench-pushes := $(PACKAGES_bench)
bench-pushes: all
	$(RUN_BENCH)/pushes.lua $(BENCH)
