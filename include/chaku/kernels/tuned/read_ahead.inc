// What a tile asks memory for while it works, a few lines at each of its steps.

/// The bytes [at, end) of each of a strip's panels, which the next slice will unpack.
struct NextWeights {
  const std::byte* strip;
  std::size_t panel_bytes;
  std::size_t at;
  std::size_t end;
  std::size_t pace;  ///< bytes of each panel to a step
};

/// Those weights, and the next tile's inputs and sums: `InputBytes` and `SumBytes` of them to a step.
template <std::size_t InputBytes, std::size_t SumBytes>
struct ReadAhead {
  NextWeights weights;
  const void* inputs;
  const void* sums;
  std::size_t steps = 0;

  [[gnu::always_inline]] void step() {
    prefetch_run<InputBytes>(inputs, steps * InputBytes);
    prefetch_run<SumBytes>(sums, steps * SumBytes);
    ++steps;
    if (weights.at >= weights.end) [[likely]]
      return;
    for (const std::size_t stop = weights.at + weights.pace; weights.at < stop; weights.at += line_bytes) {
#pragma GCC unroll 4
      for (int panel = 0; panel < strip_panels; ++panel)
        prefetch(weights.strip, panel * weights.panel_bytes + weights.at);
    }
  }
};

struct NoReadAhead {
  void step() {}
};
