/* A program that links $(FAILING_LIBRARY) decides the fate of each allocation that the library's
 * own code makes. Its own allocations, and those of the dependencies, are left alone. */
#pragma once

#include <stdbool.h>

/* The program defines it. Any thread may ask. */
bool allocation_fails(void);
