#pragma once

#include <leasedog.h>
#include <stdio.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (condition) break;                                                                          \
    fprintf(stderr, "line %d: %s failed (%s)\n", __LINE__, #condition, leasedog_last_error());     \
    _exit(1);                                                                                      \
  } while (0)
