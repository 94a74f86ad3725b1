# make interop [REDISSON_VERSIONS=...] [FILTER=Lua pattern of test names]
# leasedog against real Redisson, which Maven fetches. Needs a JDK of version 17 or later.

REDISSON_VERSIONS ?= 4.8.0 3.52.0
MAVEN ?= mvn
JAVAC ?= javac
PACKAGES_interop := build demo test interop

.PHONY: interop
interop: all $(REDISSON_VERSIONS:%=$(BUILD)/interop/%/Driver.class)
	@$(TEST_ENV) REDISSON_VERSIONS='$(REDISSON_VERSIONS)' $(LUAJIT) tests/support/run_specs.lua 1 \
	  '$(FILTER)' $(sort $(wildcard tests/interop/*_spec.lua))

.PRECIOUS: $(BUILD)/interop/%/fetched
$(BUILD)/interop/%/fetched: tests/interop/pom.xml | packages
	$(MAVEN) -q -B -f $< -Dredisson.version=$* -DoutputDirectory=$(abspath $(@D))/lib \
	  org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
	@touch $@

$(BUILD)/interop/%/Driver.class: tests/interop/Driver.java $(BUILD)/interop/%/fetched
	$(JAVAC) -proc:none -cp '$(@D)/lib/*' -d $(@D) $<
