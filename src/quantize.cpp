// All of quantize.hpp, for chaku::quantize.
#include "chaku/quantize/quantize.ipp"

#include "chaku/quantize/rounding/calibrated.ipp"
#include "chaku/quantize/rounding/encode.ipp"
