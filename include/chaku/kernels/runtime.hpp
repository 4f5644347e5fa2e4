#pragma once

// A released path to `Runtime`.
#include "chaku/executor/runtime.hpp"
