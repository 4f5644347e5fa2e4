// GEMM and GEMV: the loops around a register tile, the microkernel. Inputs lie as [slice of columns][token][fragment],
// so a tile reads one run of memory.

template <class Dot>
constexpr int fragments_in(int cols) {
  return ceil_div(cols, Dot::cols);
}

template <class Dot>
std::size_t input_size(int tokens, int cols) {
  return sizeof(typename Dot::Input) * round_up(fragments_in<Dot>(cols), Dot::slice_fragments) * tokens;
}

template <class Dot>
void prepare_row(InputRange range, const float* x, int token, int tokens, int cols, std::byte* input) {
  auto* inputs = reinterpret_cast<typename Dot::Input*>(input) + token * Dot::slice_fragments;
  for (int col = 0; col < cols; inputs += tokens * Dot::slice_fragments) {
    for (int fragment = 0; fragment < Dot::slice_fragments && col < cols; ++fragment, col += Dot::cols) {
      Dot::prepare(range, x + col, cols - col, inputs[fragment]);
    }
  }
}

/// A fragment of the first of `tokens` tokens.
template <class Dot>
[[gnu::always_inline]] inline auto* inputs_at(const std::byte* input, std::size_t tokens, unsigned fragment) {
  const auto* inputs = reinterpret_cast<const typename Dot::Input*>(input);
  return inputs + fragment + (fragment - fragment % Dot::slice_fragments) * (tokens - 1);
}

/// The mean size of one of `Dot`'s fragments in a panel.
template <class Dot, Format Kind>
inline constexpr std::size_t fragment_bytes = UnitLayout(Kind).bytes * Dot::cols / UnitLayout(Kind).cols;

/// GEMV. Memory is the limit, so the weights go straight from it to the registers, in long streams.
template <class Dot, Format Kind>
[[gnu::noinline]] void multiply_one(const Multiplication& job) {
  constexpr std::size_t step = fragment_bytes<Dot, Kind>;
  const int streams = job.panels % job.streams == 0 ? job.streams : 1;
  const std::size_t bytes = panel_bytes(Kind, job.cols);
  const unsigned fragments = fragments_in<Dot>(job.cols);
  const int stream_panels = job.panels / streams;
  for (int first = 0; first < stream_panels; ++first) {
    for (unsigned fragment = 0; fragment < fragments; ++fragment) {
      const auto* input = inputs_at<Dot>(job.input, 1, fragment);
      for (int stream = 0, index = first; stream < streams; ++stream, index += stream_panels) {
        const std::byte* panel = job.weights + index * bytes;
        if (streams == 1) {
          prefetch_run<step, Level::second>(panel, fragment * step + 7168);
        } else {
          prefetch_run<step>(panel, fragment * step + (sums_in_halves && step > 512 ? 640 : 1024));
        }
        float* const sums = job.sums + index * panel_rows;
        if constexpr (requires { requires Dot::suits_packed_gemv; }) {
          Dot::template packed_tile<Kind, 1>(panel, fragment, input, sums);
        } else {
#pragma GCC unroll 4
          for (int row = 0; row < panel_rows; row += lanes) {
            typename Dot::Fragment weights;
            Dot::template unpack<Kind, false>(panel, fragment, row, weights);
            Dot::template tile<1, 1, false>(&weights, input, sums + row);
          }
        }
      }
    }
  }
}

/// GEMM with the weights stationary: a fragment of two panels is unpacked into registers, and the tokens pass it. So a
/// few tokens' arithmetic overlaps the reading of memory, and many tokens load nothing but their inputs and sums.
template <class Dot, Format Kind>
[[gnu::noinline]] void multiply_stationary(const Multiplication& job) {
  constexpr int vectors = registers / 16;
  constexpr int together = ceil_div(Dot::chains, vectors);  // tokens
  constexpr std::size_t step = fragment_bytes<Dot, Kind>;
  const std::size_t bytes = panel_bytes(Kind, job.cols);
  const unsigned fragments = fragments_in<Dot>(job.cols);
  const int tokens = job.tokens;
  const std::byte* const input = job.input;
  const int block = round_up(ceil_div(tokens, ceil_div(tokens, Dot::block_tokens)), together);
  for (int first = 0; first < job.panels; first += 2) {
    const std::byte* const pair = job.weights + first * bytes;
    for (int start = 0; start < tokens; start += block) {
      float* const block_sums = job.sums + start * strip_rows + first * panel_rows;
      const int count = std::min(block, tokens - start);
      int fetched = job.destination != nullptr ? 0 : count;  // tokens
      for (unsigned fragment = 0; fragment < fragments; ++fragment) {
        for (; fetched < count && (count - fetched) > 4 * static_cast<int>(fragments - fragment - 1); ++fetched) {
          const std::size_t at = (start + fetched) * job.destination_stride + first * panel_rows;
          prefetch_run<2 * line_bytes, Level::second>(job.destination, sizeof(float) * at);
        }
        const std::size_t ahead = fragment * step + 4096;  // past a panel's end, it goes on in the next pair
        prefetch_run<step, Level::second>(pair, ahead < bytes ? ahead : ahead + bytes);
        prefetch_run<step, Level::second>(pair + bytes, ahead < bytes ? ahead : ahead + bytes);
        for (int row = 0; row < 2 * panel_rows; row += vectors * lanes) {
          typename Dot::Fragment weights[vectors];
#pragma GCC unroll 2
          for (int v = 0; v < vectors; ++v) {
            const unsigned at = row + v * lanes;
            Dot::template unpack<Kind, true>(at < panel_rows ? pair : pair + bytes, fragment, at % panel_rows,
                                             weights[v]);
          }
          const auto* inputs = inputs_at<Dot>(input, tokens, fragment) + start * Dot::slice_fragments;
          float* sums = block_sums + row;
          for (int odd = count % together; odd > 0; --odd, inputs += Dot::slice_fragments, sums += strip_rows) {
            Dot::template tile<vectors, 1, true>(weights, inputs, sums);
          }
          for (int tiles = count / together; tiles > 0; --tiles) {
            if constexpr (Dot::slice_fragments == 1) {
              prefetch_run<together * sizeof(*inputs)>(inputs, tokens * sizeof(*inputs));  // the next fragment's
            }
            Dot::template tile<vectors, together, true>(weights, inputs, sums);
            inputs += together * Dot::slice_fragments;
            sums += together * strip_rows;
          }
        }
      }
    }
  }
}
