// All that is particular to a block format: how its fields leave a panel (quant/panel.hpp).

/// One look-up in these makes a format's codes those of a linear one, like Q4_0's.
template <Format Kind>
inline constexpr Levels unsigned_levels = info(Kind).unsigned_levels();

/// 32 columns of one vector of a panel's rows.
template <Format Kind>
class PackedFragment {
 public:
  static constexpr FormatInfo spec = info(Kind);

  [[gnu::always_inline]] PackedFragment(const std::byte* panel, unsigned fragment, int row)
      : unit_(panel + std::size_t{fragment / fragments} * layout.bytes), fragment_(fragment % fragments), row_(row) {}

  /// Four columns, one to a byte: the levels plus the zero point, or for a wide format plus 128.
  [[gnu::always_inline]] U quad(int index) const {
    if constexpr (Kind == Format::tq1_0) return trits(8 * fragment_ + index);
    U codes = field<layout.low_bits, 0>(index);
    if constexpr (layout.high_bits > 0) codes |= field<layout.high_bits, layout.low_bits>(index);
    if constexpr (spec.has_levels()) codes = look_up(unsigned_levels<Kind>.data(), codes);
    return codes;
  }

  [[gnu::always_inline]] F scale(int group) const {
    if constexpr (Kind == Format::mxfp4) {
      // As `fp4_scale`, but an exponent of 0, which blocks of zeros have, gives 0 and not a slow subnormal float.
      const F power = F(U(load_i8(unit_ + row_)) << 23 & 0x7f800000U);
      return fma(power, splat(-0.5F), power);  // halves it, and turns an infinity into NaN
    }
    if constexpr (Kind == Format::nvfp4) return load_e4m3(unit_ + 2 * (fragment_ * panel_rows + row_), group) * 128.0F;
    const F factor = load_f16(unit_ + 2 * row_);
    if constexpr (!spec.two_level()) return factor;
    const I scales = small_integers(layout.scales, group);
    return factor * to_float(Kind == Format::q2_k ? scales & 15 : scales);
  }

  [[gnu::always_inline]] F minimum(int group) const {
    const F factor = load_f16(unit_ + UnitLayout::minimum_factor + 2 * row_);
    if constexpr (!spec.two_level()) return factor;
    const I minimums = small_integers(layout.minimums, group);
    return -factor * to_float(Kind == Format::q2_k ? minimums >> 4 & 15 : minimums);
  }

 private:
  static constexpr UnitLayout layout{Kind};
  static constexpr unsigned fragments = spec.block / 32;

  /// A quad's `Bits` bits from bit `From` up, in their place. They start at line `From`.
  template <int Bits, int From>
  [[gnu::always_inline]] U field(int quad) const {
    const U line =
        load<U>(unit_ + layout.codes + (fragment_ * spec.bits + From + quad * Bits / 8) * line_bytes + 4 * row_);
    const int at = quad * Bits % 8;
    return (at > From ? line >> (at - From) : line << (From - at)) & (quad_mask(Bits) << From);
  }

  /// `trit_of` on each byte, in 16 bits. `quad` counts from the start of the unit.
  [[gnu::always_inline]] U trits(std::size_t quad) const {
    static constexpr std::uint16_t powers[]{1, 3, 9, 27, 81};
    const auto line = load<Shorts>(unit_ + layout.codes + quad / 5 * line_bytes + 4 * row_);
    const Shorts even = (line * powers[quad % 5] & 0x00ff) * 3 >> 8;
    const Shorts odd = ((line >> 8) * powers[quad % 5] & 0x00ff) * 3 & 0xff00;
    return U(even | odd);
  }

  [[gnu::always_inline]] I small_integers(int offset, int group) const {
    return load_i8(unit_ + offset + (fragment_ * (32 / spec.group) + group) * panel_rows + row_);
  }

  const std::byte* unit_;
  std::size_t fragment_;
  std::size_t row_;
};

/// A fragment's quads and factors, unpacked.
template <int Quads, int Groups, bool HasMinimum>
struct ByteFragment {
  U quads[Quads];
  F factors[HasMinimum ? 2 : 1][Groups];  ///< scales, then minimums

  [[gnu::always_inline]] U quad(int index) const { return quads[index]; }
  [[gnu::always_inline]] F scale(int group) const { return factors[0][group]; }
  [[gnu::always_inline]] F minimum(int group) const { return factors[1][group]; }
};

/// Unpacks `count` fragments of one vector of a panel's rows, from `first` on, to places that are `stride` apart.
template <class Fragment>
using UnpackSlice = void (*)(const std::byte* panel, unsigned first, int count, int row, Fragment* out, int stride);

/// An `UnpackSlice` for a format without minimums. With more `Groups` than it has, they share its scale.
template <Format Kind, int Groups>
void unpack_codes(const std::byte* panel, unsigned first, int count, int row, ByteFragment<8, Groups, false>* out,
                  int stride) {
  for (unsigned fragment = first; fragment < first + count; ++fragment, out += stride) {
    const PackedFragment<Kind> packed(panel, fragment, row);
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) out->quads[q] = packed.quad(q);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) out->factors[0][g] = packed.scale(g);
  }
}

/// The same for IQ1 to IQ3, whose slice is one unit. Indices become lines of 4-bit codes, and those levels.
template <Format Kind, int Groups>
void unpack_indices(const std::byte* panel, unsigned first, int /*count*/, int row, ByteFragment<8, Groups, false>* out,
                    int stride) {
  constexpr FormatInfo spec = info(Kind);
  constexpr UnitLayout layout(Kind);
  constexpr int quads = 8 / spec.index.weights;  // of indices, in a fragment
  constexpr int high = layout.high_bits;
  constexpr std::uint32_t sign_bits = 0x88888888U;
  const std::uint32_t* const entries = codebook(Kind).data();
  const std::byte* const unit = panel + std::size_t{first / 8} * layout.bytes;
  const std::byte* const lines = unit + layout.codes + 4 * row;

  // Each lane's index is read from memory alone. So those of more than 8 bits are first put together.
  [[maybe_unused]] std::uint16_t wide[8 * quads][2][2 * lanes];  // [quad][even or odd index][lane][2]
  [[maybe_unused]] U highs[8 * quads];
  if constexpr (high > 0) {
#pragma GCC unroll 16
    for (int q = 0; q < 8 * quads; ++q) {
      const std::byte* const run = lines + q / 8 * (8 + high) * line_bytes;
      const auto low = load<Shorts>(run + q % 8 * line_bytes);
      highs[q] = load<U>(run + (8 + q % 8 * high / 8) * line_bytes) >> (q * high % 8);
      const auto top = Shorts(highs[q] & quad_mask(spec.index.bits - 8));
      store(wide[q][0], F((low & 0x00ff) | top << 8));
      store(wide[q][1], F(low >> 8 | (top & 0xff00)));
    }
    reread_memory();
  }

  const F factor = load_f16(unit + 2 * row) * spec.index.step;
  for (int fragment = 0; fragment < 8; ++fragment, out += stride) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {  // columns 8j to 8j + 7
      U codes{};
#pragma GCC unroll 2
      for (int i = 0; i < quads; ++i) {
        const int q = fragment * quads + (j * quads + i) / 4;
        const int byte = (j * quads + i) % 4;
        if constexpr (high > 0) {
          codes |= gather<2>(entries, &wide[q][byte % 2][byte / 2]) << (4 * i);
        } else {
          codes |= gather<4>(entries, reinterpret_cast<const std::uint8_t*>(lines + q * line_bytes + byte)) << (4 * i);
        }
      }
      if constexpr (spec.index.has_signs()) {
        codes |= load<U>(unit + layout.signs + fragment * line_bytes + 4 * row) << (3 - j) & sign_bits;
      } else {
        codes |= U(I(highs[fragment] << (Kind == Format::iq1_s ? 4 : 28 - 8 * j)) >> 31) & sign_bits;
      }
      out->quads[2 * j] = look_up(unsigned_levels<Kind>.data(), codes & quad_mask(4));
      out->quads[2 * j + 1] = look_up(unsigned_levels<Kind>.data(), codes >> 4 & quad_mask(4));
    }
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      U stored;
      if constexpr (Kind == Format::iq1_s) {
        stored = (highs[fragment] >> 3 & 1) | (highs[fragment] >> 10 & 2) | (highs[fragment] >> 17 & 4);
      } else {
        const int group = spec.group == 32 ? fragment : 2 * fragment + g;
        stored = U(load_i8(unit + layout.scales + group / 2 * panel_rows + row)) >> (group % 2 * 4) & 15;
      }
      out->factors[0][g] = fma(to_float(I(stored)), factor * 2.0F, factor);
    }
  }
}
