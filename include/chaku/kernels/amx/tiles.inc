// How the kernels use the eight tiles. Four of sums make a square:
//
//                right 6   right 7
//       left 4   sums 0    sums 1     the upper rows
//       left 5   sums 2    sums 3     the lower rows
//
// A row of sums depends on no other, so its bits do not depend on the rows that come with it.

inline constexpr int tile_height = 16;
inline constexpr int square_side = 2 * tile_height;

/// A tile of full height and width, in memory.
struct alignas(line_bytes) TileLines {
  std::uint32_t lines[tile_height][panel_rows];
};

/// The tiles, for one call of a kernel. Their configuration cannot be kept for the next, as a host's other libraries
/// may change it.
class Tiles {
 public:
  /// `left_bytes` is the width of the left tiles.
  explicit Tiles(int left_bytes) : left_bytes_(left_bytes) {}
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles() { tile_release(); }

  /// A change loses what the tiles hold.
  [[gnu::always_inline]] void set_heights(int upper, int lower) {
    if (upper != upper_ || lower != lower_) configure(upper, lower, left_bytes_);
    upper_ = upper;
    lower_ = lower;
  }
  /// For a square of sums.
  [[gnu::always_inline]] void set_rows(int rows) {
    set_heights(std::min(rows, tile_height), std::max(rows - tile_height, 0));
  }

  [[gnu::always_inline]] void zero_sums() const {
    tile_zero<0>();
    tile_zero<1>();
    if (lower_ == 0) return;
    tile_zero<2>();
    tile_zero<3>();
  }

  /// `stride` counts values.
  [[gnu::always_inline]] void load_sums(const float* from, std::size_t stride) const {
    tile_load<0>(from, sizeof(float) * stride);
    tile_load<1>(from + panel_rows, sizeof(float) * stride);
    if (lower_ == 0) return;
    tile_load<2>(from + tile_height * stride, sizeof(float) * stride);
    tile_load<3>(from + tile_height * stride + panel_rows, sizeof(float) * stride);
  }
  [[gnu::always_inline]] void store_sums(float* to, std::size_t stride) const {
    tile_store<0>(to, sizeof(float) * stride);
    tile_store<1>(to + panel_rows, sizeof(float) * stride);
    if (lower_ == 0) return;
    tile_store<2>(to + tile_height * stride, sizeof(float) * stride);
    tile_store<3>(to + tile_height * stride + panel_rows, sizeof(float) * stride);
  }

  [[gnu::always_inline]] static void load_right(const void* first, const void* second) {
    tile_load<6>(first, line_bytes);
    tile_load<7>(second, line_bytes);
  }

  /// Adds the product of these rows and the right tiles to the square. `stride` counts bytes.
  template <TileValues Values, TileReuse Reuse = TileReuse::cached>
  [[gnu::always_inline]] void multiply(const void* left, std::size_t stride) const {
    tile_load<4, Reuse>(left, stride);
    tile_multiply<Values, 0, 4, 6>();
    tile_multiply<Values, 1, 4, 7>();
    if (lower_ == 0) return;
    tile_load<5, Reuse>(static_cast<const std::byte*>(left) + tile_height * stride, stride);
    tile_multiply<Values, 2, 5, 6>();
    tile_multiply<Values, 3, 5, 7>();
  }

 private:
  [[gnu::noinline]] static void configure(int upper, int lower, int left_bytes) {
    const int rows[] = {upper, upper, lower, lower, upper, lower, left_bytes / 4, left_bytes / 4};
    TileConfig config;
    for (int tile = 0; tile < 8; ++tile) {
      config.rows[tile] = rows[tile];
      config.row_bytes[tile] = rows[tile] == 0 ? 0 : tile == 4 || tile == 5 ? left_bytes : line_bytes;
    }
    tile_configure(config);
  }

  int left_bytes_;
  int upper_ = 0;
  int lower_ = 0;
};

/// The weights that follow slice `index` of a strip, to be asked of memory over `steps` steps.
inline NextWeights weights_after(const Multiplication& job, int index, int slice_cols, std::size_t steps) {
  const std::size_t bytes = panel_bytes(job.format, job.cols);
  const std::size_t slice_bytes = panel_bytes(job.format, slice_cols);
  const std::size_t start = (index + 1) * slice_bytes < bytes ? (index + 1) * slice_bytes : strip_panels * bytes;
  const auto pace = round_up<std::size_t>(ceil_div(slice_bytes, steps), line_bytes);
  return {job.weights, bytes, start, start + slice_bytes, pace};
}
