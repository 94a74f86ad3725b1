# make            the program, both libraries and the Lua module, in build/
# make demo       a short show on a private Redis
# make test       the test suite
# make install    with PREFIX and DESTDIR
#
# SANITIZE=address,undefined builds with sanitizers, WERROR=1 with -Werror; give each its own BUILD.
# Each area keeps its own rules in scripts/build/*.mk.

BUILD ?= build
CFLAGS ?= -O2 -g
LUAJIT ?= luajit
OBJCOPY ?= objcopy
PKG_CONFIG ?= pkg-config

VERSION := $(shell sed -n 's/^\#define LEASEDOG_VERSION "\(.*\)"/\1/p' core/include/leasedog.h)
GENERATED := $(BUILD)/generated

SANITIZE_FLAGS = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
WARNING_FLAGS = -Wall -Wextra -Wshadow $(if $(WERROR),-Werror)
LUAJIT_CFLAGS = $(shell $(PKG_CONFIG) --cflags luajit)
ALL_CPPFLAGS = -std=gnu11 -D_GNU_SOURCE -Icore -Icore/include -I$(GENERATED) $(CPPFLAGS)
ALL_CFLAGS = -fPIC -fvisibility=hidden -pthread $(WARNING_FLAGS) $(SANITIZE_FLAGS) $(CFLAGS)
ALL_LDFLAGS = -pthread $(SANITIZE_FLAGS) $(CFLAGS) $(LDFLAGS)
COMPILE = $(CC) $(ALL_CPPFLAGS) $(LUAJIT_CFLAGS) $(ALL_CFLAGS) -MMD -MP

# The objects of some sources: $(call objects,core/a.c)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

.PHONY: all clean
.DELETE_ON_ERROR:
all:

include scripts/build/library.mk
include $(filter-out %/library.mk,$(sort $(wildcard scripts/build/*.mk)))

$(BUILD)/obj/%.o: %.c | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
