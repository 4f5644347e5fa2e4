#pragma once

// text.hpp, and the `Engine` that serves many requests from one model.
#include "chaku/serve/engine.hpp"
#include "chaku/text.hpp"
