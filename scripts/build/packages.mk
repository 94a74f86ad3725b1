# Debian packages. Goals that promise to do their own set-up install what is missing before
# anything is compiled; other goals name it and stop.

# Goal -> the lists in scripts/build/packages that it installs. An area may add its own goals.
PACKAGES_demo := build demo
PACKAGES_test := build demo test
PACKAGES_faults := build demo test
PACKAGES_lint := build ci

PACKAGES = CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' LUAJIT='$(LUAJIT)' PKG_CONFIG='$(PKG_CONFIG)' \
  scripts/build/packages.sh
WANTED_LISTS = $(sort $(foreach goal,$(MAKECMDGOALS),$(PACKAGES_$(goal))))

.PHONY: packages packages-demo
packages:
	@$(PACKAGES) $(if $(WANTED_LISTS),install $(WANTED_LISTS),check build)

packages-demo: packages

# Every object waits for the generated headers.
$(GENERATED_HEADERS) $(GENERATED)/redis_scripts.c $(GENERATED)/shipped_policies.c: | packages
