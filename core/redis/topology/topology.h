/* What finds the primaries, and vouches for them: the sentinels, or the cluster itself. A lone
 * server has none. */
#pragma once

#include "redis/route/router.h"

/* Each becomes the router's topology. False if memory ran out. */
bool sentinel_start(router *routes);
bool cluster_start(router *routes);
