// A back end's table, with all that depends on its dot product of bytes.

// clang-format off
#include "chaku/kernels/tuned/code_products.inc"
#include "chaku/kernels/tuned/attend_coded.inc"
#include "chaku/kernels/tuned/latent_values.inc"
#include "chaku/kernels/tuned/attend_segment.inc"
#include "chaku/kernels/tuned/integer_dots.inc"
#include "chaku/kernels/tuned/halves_dots.inc"
// clang-format on

/// The formats of most files. They get loops that are up to a fifth quicker, but too slow to compile for every format.
constexpr bool is_common(Format format) {
  return format == Format::q8_0 || format == Format::q4_0 || format == Format::q4_k || format == Format::q6_k ||
         format == Format::mxfp4;
}

/// These share all their loops, and compile only a function that unpacks a slice.
constexpr bool shares_loops(Format format) { return format >= Format::iq3_s && format <= Format::nvfp4; }

/// The arithmetic that suits a format. Zen 4 and 5 have quick BF16 products, and pipes that add bytes but cannot
/// multiply them, and Zen 4 prefills faster with stationary weights. On Intel's cores none of those pays.
template <Format Kind, bool IsZen>
constexpr auto dot_for() {
  constexpr FormatInfo spec = info(Kind);
  if constexpr (spec.is_float() || Kind == Format::fp8) {
    return FloatDot<(IsZen && Kind == Format::bf16)>();
  } else if constexpr (sums_in_halves) {
    return HalvesDot<halves_groups<Kind>, summing<Kind>, spec.has_minimum>();
  } else {
    constexpr bool pairs_quads = IsZen && spec.bits == 4 && !spec.is_wide() && !shares_loops(Kind);
    constexpr bool is_sliced = !pairs_quads && !(IsZen && is_common(Kind));
    using Steps =
        std::conditional_t<pairs_quads, WinogradSteps<Kind == Format::mxfp4 ? 2 * spec.zero_point : 15>, PlainSteps>;
    return ByteDot < spec.group == 16 ? 2 : 1, centre<Kind> != 0, spec.has_minimum, Steps, is_sliced > ();
  }
}

template <Format Kind>
inline constexpr InputRange input_range =
    sums_in_halves ? InputRange{halves_centre<Kind>, halves_limit<Kind>} : InputRange{centre<Kind>, 127};

inline constexpr int few_tokens = sums_in_halves ? 9 : 16;

/// Picks the loop that suits a format and the count of tokens.
template <class Dot, Format Kind>
void multiply_format(const Multiplication& job) {
  const bool is_few = job.tokens <= few_tokens;
  if constexpr (shares_loops(Kind)) {
    const auto loop = is_few ? multiply_panel_slices<Dot> : multiply_sliced<Dot>;
    if constexpr (info(Kind).has_codebook()) {
      loop(job, unpack_indices<Kind, Dot::groups>);
    } else {
      loop(job, unpack_codes<Kind, Dot::groups>);
    }
  } else {
    if (job.tokens == 1) return multiply_one<Dot, Kind>(job);
    if constexpr (sums_in_halves && is_common(Kind)) {
      const int most = Kind == Format::q6_k ? few_tokens : 16;  // each tile unpacks anew, and Q6_K's codes take longest
      if (job.tokens <= most) return multiply_packed<Dot, Kind>(job);
    } else {
      if (is_few || Dot::slice_fragments == 1) return multiply_stationary<Dot, Kind>(job);
    }
    if constexpr (Dot::slice_fragments > 1) multiply_sliced<Dot>(job, unpack_slice<Dot, Kind>);
  }
}

/// Turns a format known at run time into the code for it.
template <bool IsZen, class Indices>
struct ByFormat;
template <bool IsZen, std::size_t... Index>
struct ByFormat<IsZen, std::index_sequence<Index...>> {
  template <std::size_t Kind>
  using Dot = decltype(dot_for<Format(Kind), IsZen>());

  static std::size_t input_bytes(Format format, int tokens, int cols) {
    static constexpr std::array calls{input_size<Dot<Index>>...};
    return calls[static_cast<int>(format)](tokens, cols);
  }
  static void prepare(Format format, const float* x, int token, int tokens, int cols, std::byte* input) {
    static constexpr std::array calls{prepare_row<Dot<Index>>...};
    static constexpr std::array ranges{input_range<Format(Index)>...};
    calls[static_cast<int>(format)](ranges[static_cast<int>(format)], x, token, tokens, cols, input);
  }
  static void multiply(const Multiplication& job) {
    static constexpr std::array calls{multiply_format<Dot<Index>, Format(Index)>...};
    calls[static_cast<int>(job.format)](job);
  }
};

template <bool IsZen>
Kernels table(std::string_view name, int streams) {
  using Matrices = ByFormat<IsZen, std::make_index_sequence<formats.size()>>;
  return {.name = name,
          .tuning = {.streams = streams, .few_tokens = few_tokens, .widest_region = strip_panels, .unpack_cost = 3},
          .input_bytes = Matrices::input_bytes,
          .prepare = Matrices::prepare,
          .multiply = Matrices::multiply,
          .dot_rows = dot_rows,
          .multiply_small = multiply_small,
          .convolve = convolve,
          .round_query = round_query,
          .attend = attend,
          .merge = merge,
          .rms_norm = rms_norm,
          .rotate = rotate,
          .glu = glu,
          .sigmoid_gate = sigmoid_gate,
          .soft_cap = soft_cap,
          .add = add,
          .scale = scale,
          .to_f16 = to_f16,
          .hadamard = hadamard,
          .to_codes = to_codes};
}
