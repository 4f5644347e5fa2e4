#pragma once

// All that the tuned kernels use. It must come before a target region opens: a header first included inside one would
// be compiled for that instruction set, and the linker could give that copy to code for any CPU.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "chaku/base/bytes.hpp"
#include "chaku/base/half.hpp"
#include "chaku/kernels/coded_pages.hpp"
#include "chaku/kernels/kernels.hpp"
#include "chaku/quant/codebooks.hpp"
#include "chaku/quant/panel.hpp"
