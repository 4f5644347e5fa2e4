#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "chaku/os/atomic_file.hpp"
#include "chaku/quantize/file_plan.hpp"
#include "chaku/quantize/quantize.hpp"
#include "chaku/quantize/rounding/calibrated.hpp"
#include "chaku/quantize/rounding/input_sizes.hpp"
#include "chaku/quantize/write_tensors.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku {
namespace detail {

[[gnu::cold]] inline void refuse_to_replace_source(const ModelSource& source, const std::filesystem::path& file) {
  for (const std::filesystem::path& path : source.paths()) {
    std::error_code ignored;
    require(!std::filesystem::equivalent(path, file, ignored), file.string(),
            " is one of the files that the model is read from. Write to another");
  }
}

[[gnu::cold]] inline void check_disk_space(const std::filesystem::path& file, std::uint64_t bytes) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::absolute(follow_links(file), error).parent_path();
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  if (error || space.capacity == 0 || space.available >= bytes) return;  // some file systems do not say
  constexpr std::uint64_t mebibyte = 1 << 20;
  fail(ErrorCode::bad_file, file.string(), " cannot be written: it needs ", ceil_div(bytes, mebibyte),
       " MiB, and its disk has ", space.available / mebibyte, " MiB free");
}

/// Writes a planned file's tensors in order, each layer as soon as it is rounded.
class GgufWriter {
 public:
  [[gnu::cold]] GgufWriter(const FilePlan& plan, const QuantizeOptions& options)
      : plan_(plan), options_(options), runtime_(options.runtime ? *options.runtime : Runtime()) {
    std::vector<Gguf::TensorInfo> infos;
    for (const FileTensor& tensor : plan.tensors) {
      infos.push_back({tensor.name, tensor.shape, ggml_type_of(tensor.format), result_.bytes});
      result_.bytes += round_up(tensor.bytes(), gguf_alignment);
      result_.weights += tensor.weights();
      ++result_.tensors[tensor.format];
    }
    header_ = plan.metadata.header(infos);
    result_.bytes += header_.size();
  }
  GgufWriter(const GgufWriter&) = delete;
  GgufWriter& operator=(const GgufWriter&) = delete;

  const QuantizeResult& result() const { return result_; }

  [[gnu::cold]] void calibrate_on(std::span<const Token> text) {
    rounding_.emplace(plan_.model, formats(), text, options_.tokens, runtime_, [this](double fraction) {
      calibrated_ = fraction;
      report();
    });
  }

  /// In place of a text.
  [[gnu::cold]] void measure_inputs() {
    if (InputSizes::suits(plan_.model, formats())) sizes_.emplace(plan_.model, runtime_);
  }

  [[gnu::cold]] void write(AtomicFile& out) {
    report();
    if (rounding_) {  // a NaN in the last layer should not show only after an hour
      for (const FileTensor& tensor : plan_.tensors)
        check_tensor(tensor, runtime_, [&](double weights) { advance(weights); });
    }
    out.write(std::as_bytes(std::span(header_)));
    for (const FileTensor& tensor : plan_.tensors) {
      prepare_up_to(tensor.block());
      encode_tensor(tensor, rounded_, costs_, runtime_, [&](std::span<const std::byte> bytes, std::size_t rows) {
        out.write(bytes);
        advance(static_cast<double>(rows) * tensor.cols());
      });
      for (const FileTensor::Source& source : tensor.sources) rounded_.erase(source.planned);
      out.write(std::vector<std::byte>(round_up(tensor.bytes(), gguf_alignment) - tensor.bytes()));
    }
    calibrated_ = 1;
    report();
  }

 private:
  /// Of each of the model's tensors.
  std::vector<Format> formats() const {
    std::vector<Format> all(plan_.model.tensors.size(), Format::f32);
    for (const FileTensor& tensor : plan_.tensors) {
      for (const FileTensor::Source& source : tensor.sources) {
        if (source.planned >= 0) all[source.planned] = tensor.format;
      }
    }
    return all;
  }

  /// Calibrates or measures the layers as far as this one. After the last, and for -1, comes the output matrix.
  void prepare_up_to(int block) {
    const int layers = plan_.model.config.shape.layers;
    for (; next_layer_ <= (block >= 0 ? std::min(block, layers) : layers); ++next_layer_) {
      if (rounding_) rounded_.merge(next_layer_ < layers ? rounding_->next_layer() : rounding_->output());
      if (sizes_ && next_layer_ < layers) costs_ = sizes_->next_layer();
    }
  }

  void advance(double weights) {
    handled_ += weights;
    report();
  }

  /// Beside calibration, reading the weights twice and writing them takes little time.
  void report() const {
    const double share = handled_ / static_cast<double>(result_.weights);
    const double fraction = rounding_ ? (share + 98 * calibrated_) / 100 : share;
    if (options_.progress && !options_.progress(fraction)) fail(ErrorCode::cancelled, "the quantisation was cancelled");
  }

  const FilePlan& plan_;
  const QuantizeOptions& options_;
  Runtime runtime_;
  QuantizeResult result_;
  std::string header_;
  std::optional<CalibratedRounding> rounding_;
  RoundedMatrices rounded_;
  std::optional<InputSizes> sizes_;
  MatrixCosts costs_;
  int next_layer_ = 0;
  double handled_ = 0;     // weights
  double calibrated_ = 0;  // a fraction
};

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE QuantizeResult quantize(const ModelSource& source, const std::filesystem::path& file,
                                                   const QuantizeOptions& options) {
  detail::require(!options.text || options.ids.empty(), "give a text or its ids to calibrate on, not both");
  detail::require(options.tokens > 0, "the count of tokens to calibrate on must be positive, not ", options.tokens);
  detail::refuse_to_replace_source(source, file);
  if (!options.lora.empty()) detail::refuse_to_replace_source(options.lora, file);
  detail::AtomicFile out(file, 0666);

  const bool has_text = options.text || !options.ids.empty();
  const bool has_blocks = detail::is_quantized(detail::info(options.type).format);
  const bool is_calibrated = has_text && has_blocks;
  const detail::FilePlan plan = detail::plan_file(source, options, is_calibrated);
  detail::GgufWriter writer(plan, options);
  detail::check_disk_space(file, writer.result().bytes);
  const auto warn = options.warn ? options.warn : [](const std::string&) {};
  for (const std::string& warning : plan.warnings) warn(warning);
  if (is_calibrated) {
    writer.calibrate_on(options.text ? Tokenizer::load(source, options.lora).encode(*options.text, {.eos = false})
                                     : options.ids);
  } else if (has_blocks) {
    writer.measure_inputs();
  } else if (has_text) {
    warn(detail::concat(to_string(options.type), " needs no calibration, so the text is not used"));
  }
  writer.write(out);
  out.commit();
  return writer.result();
}

}  // namespace chaku
