#pragma once

// Writes a model as a GGUF file. No other header includes this one. Link chaku::quantize in place of chaku::compiled.

#include "chaku/quantize/quantize.hpp"
