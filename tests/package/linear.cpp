// Prints one layer's output, with nothing linked.
#include <chaku/chaku.hpp>
#include <iostream>

int main() {
  const chaku::Linear<2, 2> layer(Eigen::Matrix2f{{1, 2}, {3, 4}});
  std::cout << layer(chaku::Runtime(), Eigen::RowVector2f{10, 1}) << '\n';
}
