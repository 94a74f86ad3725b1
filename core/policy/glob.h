#pragma once

#include "policy/compile/glob.h"
