#pragma once

// A released path to `trace` and `attention_weights`.
#include "chaku/model/trace.hpp"
