#pragma once

#include <Eigen/Core>

#include "chaku/base/types.hpp"

namespace chaku {

static_assert(Dynamic == Eigen::Dynamic);

/// Row-major floats, one row a token: [tokens, Width].
/// Eigen chooses the alignment of its allocations from the -m flags; `DontAlign` lets a matrix pass between files
/// built with different ones.
template <int Width>
using Activations =
    Eigen::Matrix<float, Dynamic, Width, (Width == 1 ? Eigen::ColMajor : Eigen::RowMajor) | Eigen::DontAlign>;

/// A row-major matrix of floats.
using Matrix = Activations<Dynamic>;

/// A column of floats: a gain or a bias.
using Vector = Activations<1>;

/// A read-only view of rows that the library owns.
using MatrixView = Eigen::Map<const Matrix>;

/// A read-only view of one position's logits: [vocabulary].
using Logits = Eigen::Map<const Eigen::VectorXf>;

}  // namespace chaku
