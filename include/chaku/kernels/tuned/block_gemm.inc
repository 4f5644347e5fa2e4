// For a back end that is another one with a matrix instruction added. It has a GEMM of its own for the block formats,
// which takes more than a few tokens. That GEMM keeps `ByteDot`'s bits, so fewer tokens keep the other back end's
// loops.
//
// It is a `Gemm<Dot, HasMinimum>`, which all formats with one `Dot` share, and has:
//
//   input_bytes, prepare       as in `Kernels`, without the format
//   multiply<Unpack, Centre>   the product, for a format with this `UnpackSlice` and this `centre`

static_assert(!sums_in_halves);

template <Format Kind>
using DotOf = decltype(dot_for<Kind, false>());

/// The `UnpackSlice` that the other back end has compiled already.
template <Format Kind>
constexpr auto unpacker_of() {
  if constexpr (info(Kind).has_codebook()) {
    return unpack_indices<Kind, DotOf<Kind>::groups>;
  } else if constexpr (shares_loops(Kind)) {
    return unpack_codes<Kind, DotOf<Kind>::groups>;
  } else {
    return unpack_slice<DotOf<Kind>, Kind>;
  }
}

/// Codes as signed bytes, so that a sum of their products starts at 0.
[[gnu::always_inline]] inline U signed_quad(U codes, int centre) {
  return add_bytes(codes, splat(static_cast<std::uint8_t>(-centre) * 0x01010101U));
}

/// The same integers and scales as a few tokens get.
template <class Dot>
[[gnu::always_inline]] inline typename Dot::Input rounded_input(const float* x) {
  typename Dot::Input input;
  Dot::prepare({.centre = 0, .limit = PlainSteps::limit}, x, Dot::cols, input);
  return input;
}

/// The products of the other back end's table.
using VectorProducts = ByFormat<false, std::make_index_sequence<formats.size()>>;

/// A table's three functions for products: `Gemm`'s where it applies, and otherwise those of `Others`.
template <template <class, bool> class Gemm, class Others>
class WithBlockGemm {
 public:
  /// Also enough for a shorter run, which may be of a few tokens.
  static std::size_t input_bytes(Format format, int tokens, int cols) {
    const Calls* const own = calls_for(format, tokens);
    return std::max(Others::input_bytes(format, tokens, cols), own != nullptr ? own->input_bytes(tokens, cols) : 0);
  }
  static void prepare(Format format, const float* x, int token, int tokens, int cols, std::byte* input) {
    const Calls* const own = calls_for(format, tokens);
    own != nullptr ? own->prepare(x, token, tokens, cols, input)
                   : Others::prepare(format, x, token, tokens, cols, input);
  }
  static void multiply(const Multiplication& job) {
    const Calls* const own = calls_for(job.format, job.tokens);
    own != nullptr ? own->multiply(job) : Others::multiply(job);
  }

 private:
  struct Calls {
    std::size_t (*input_bytes)(int tokens, int cols);
    void (*prepare)(const float* x, int token, int tokens, int cols, std::byte* input);
    void (*multiply)(const Multiplication& job);
  };

  template <Format Kind>
  static constexpr Calls calls_of() {
    if constexpr (info(Kind).is_float() || Kind == Format::fp8) {
      return {};
    } else {
      using Own = Gemm<DotOf<Kind>, info(Kind).has_minimum>;
      return {Own::input_bytes, Own::prepare, Own::template multiply<unpacker_of<Kind>(), centre<Kind>>};
    }
  }
  template <std::size_t... Index>
  static const Calls& calls_of(Format format, std::index_sequence<Index...> /*unused*/) {
    static constexpr Calls calls[] = {calls_of<Format(Index)>()...};
    return calls[static_cast<int>(format)];
  }

  /// Null where `Gemm` does not apply.
  static const Calls* calls_for(Format format, int tokens) {
    const Calls& calls = calls_of(format, std::make_index_sequence<formats.size()>());
    return tokens > few_tokens && calls.multiply != nullptr ? &calls : nullptr;
  }
};

/// Another back end's table, with a new name and new products.
template <class Products>
Kernels with_products(Kernels kernels, std::string_view name) {
  kernels.name = name;
  kernels.input_bytes = Products::input_bytes;
  kernels.prepare = Products::prepare;
  kernels.multiply = Products::multiply;
  return kernels;
}
