# The Lua module's binding, for LuaJIT and for Lua 5.4. Each has the library inside it, links no
# Lua, and exports only its entry point.

BINDING_SOURCES := $(wildcard lua/binding/*.c)
BINDING_OBJECTS := $(call objects,$(BINDING_SOURCES))
BINDING_54_OBJECTS := $(patsubst %.c,$(BUILD)/obj/5.4/%.o,$(BINDING_SOURCES))
LUA54_CFLAGS = $(shell $(PKG_CONFIG) --cflags lua5.4)

.PHONY: lua-module lua-module-5.4 test-programs
all test-programs: lua-module
test-programs: lua-module-5.4
lua-module: $(BUILD)/lua/leasedog/core.so
lua-module-5.4: $(BUILD)/lua5.4/leasedog/core.so

$(BUILD)/lua/leasedog/core.so: $(BINDING_OBJECTS) $(BUILD)/libleasedog-internal.a
$(BUILD)/lua5.4/leasedog/core.so: $(BINDING_54_OBJECTS) $(BUILD)/libleasedog-internal.a

# nodelete: a thread of ours may still be on its way out when the Lua state unloads the module.
$(BUILD)/lua/leasedog/core.so $(BUILD)/lua5.4/leasedog/core.so:
	@mkdir -p $(@D)
	$(CC) -shared -Wl,--exclude-libs,ALL -Wl,-z,nodelete $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/obj/5.4/%.o: LUAJIT_CFLAGS = $(LUA54_CFLAGS)
$(BUILD)/obj/5.4/%.o: %.c | packages
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

# Where this fails, only the specs for nginx and luajit2 do.
.PHONY: nginx
test-programs: nginx
nginx: $(BUILD)/nginx/usr/sbin/nginx
$(BUILD)/nginx/usr/sbin/nginx: scripts/build/unpack-nginx.sh | packages
	@$< $(abspath $(BUILD))/nginx && touch $@ || echo "The specs for nginx and luajit2 need apt and Debian's packages."

.PHONY: bench-lua
PACKAGES_bench-lua := build demo test
bench-lua: lua-module
	@$(TEST_ENV) $(LUAJIT) tests/bench/lua_module.lua
