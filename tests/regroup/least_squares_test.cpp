#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "chaku/regroup.hpp"
#include "support/reference.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

TEST(RegroupAlgebra, RotationsAreMeansOfWhatRopeDoesToAScore) {
  const Runtime runtime({.threads = 1});
  const Matrix identity = Matrix::Identity(8, 8);
  const Eigen::MatrixXf x = noise(8, 8, 1);
  for (const RopePairing pairing : {RopePairing::halves, RopePairing::neighbours}) {
    const Rope<> rope({.pairing = pairing}, 8);
    Matrix mean = Matrix::Zero(8, 8);
    Matrix moment = mean;
    Matrix back = mean;
    for (int distance = 0; distance < 10; ++distance) {
      Matrix scores(8, 8);  // of each unit query at that position, with each unit key at the first
      for (int dim = 0; dim < 8; ++dim) scores.row(dim) = rope(runtime, identity.middleRows(dim, 1), distance);
      const auto chance = static_cast<float>(std::log((distance + 3.0) / (distance + 2)) / std::log(12.0 / 2));
      mean += chance * scores * x;
      moment += chance * scores * x * scores.transpose();
      back += chance * scores.transpose() * x * scores;
    }
    const regrouping::Rotations rotations(runtime, rope, 2, 10);
    EXPECT_LT((rotations.mean(x) - mean).norm(), 5e-3 * x.norm());
    EXPECT_LT((rotations.moment(x) - moment).norm(), 5e-3 * x.norm());
    EXPECT_LT((rotations.transposed().moment(x) - back).norm(), 5e-3 * x.norm());
  }
}

TEST(RegroupAlgebra, WithoutRopeASharedKeyLosesOnlyTheSmallestPrincipalComponents) {
  const Eigen::MatrixXf spread = noise(16, 16, 1);
  const Eigen::MatrixXf mean = noise(16, 1, 2);
  Eigen::MatrixXf weights = Eigen::MatrixXf::Zero(16, 16);  // of the two heads' queries
  weights.topLeftCorner(8, 8) = noise(8, 8, 3) + 2 * Matrix::Identity(8, 8);
  weights.bottomRightCorner(8, 8) = noise(8, 8, 4) + Matrix::Identity(8, 8);
  const Eigen::MatrixXf queries = weights.transpose() * weights;
  const regrouping::Rotations none(Runtime({.threads = 1}), Rope<>({.partial_rotary_factor = 0}, 8), 2, 100);
  const regrouping::SharedKey key({{spread * spread.transpose() + mean * mean.transpose(), mean, none}},
                                  {queries.topLeftCorner(8, 8), queries.bottomRightCorner(8, 8)});

  Eigen::MatrixXf restored(16, 16);
  for (const int head : {0, 1}) restored.middleRows(8 * head, 8) = key.query_mix(head).transpose() * key.key_mix();
  const Eigen::MatrixXf weighted = weights * spread;
  const Eigen::MatrixXf covariance = weighted * weighted.transpose();
  const float least = Eigen::SelfAdjointEigenSolver<Eigen::MatrixXf>(covariance).eigenvalues().head(8).sum();
  EXPECT_NEAR((weights * restored * spread - weighted).squaredNorm(), least, 0.02 * least);
}

TEST(RegroupAlgebra, HeadsThatAttendAlikeCarryEachOthersValues) {
  Config config = toy_config();
  config.shape.kv_heads = 4;
  const Model model = toy_model({.config = config});
  const DecoderLayer<> layer = model.layer(0);
  const std::vector<regrouping::Group> groups{{2, 0}, {1, 3}};
  const Matrix moments = Matrix::Identity(33, 33);
  auto [v, o] = regrouping::ValueSharing(model.runtime(), layer, moments, Vector::Ones(4)).share(groups);
  // If all attend to one position, the block is one matrix.
  const auto loss = [&layer](const Matrix& values, const Matrix& outputs) {
    Matrix error = layer.o_proj.weight() * layer.v_proj.weight();
    for (int head = 0; head < 4; ++head)
      error -= outputs.middleCols(8 * head, 8) * values.block(head / 2 * 8, 0, 8, 32);
    return error.squaredNorm();
  };
  const float apart = loss(v, o);
  regrouping::JointValues(layer, groups, Matrix::Ones(4, 4)).improve(model.runtime(), moments, v, o);
  EXPECT_LT(loss(v, o), apart / 2);
}

TEST(RegroupAlgebra, RidgeSolvesItsNormalEquationsOverSeveralBlocks) {
  const Matrix x = noise(60, 400, 1);
  const Matrix y = noise(60, 5, 2);
  const Matrix w = calibrating::ridge(Runtime({.threads = 2}), x, y, 0.5F);
  const Vector squares = x.colwise().squaredNorm();
  const Vector penalties = 0.5F * (squares.array() + squares.mean() / 5);
  const Matrix pull = (y - x * w.transpose()).transpose() * x;
  EXPECT_LT((pull - w * penalties.asDiagonal()).norm(), 1e-4 * pull.norm());
}

}  // namespace
}  // namespace chaku::test
