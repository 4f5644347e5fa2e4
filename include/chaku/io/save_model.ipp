#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "chaku/io/hf_settings.hpp"
#include "chaku/io/save_model.hpp"
#include "chaku/io/write_hf_config.hpp"
#include "chaku/io/write_pooling_settings.hpp"
#include "chaku/os/atomic_folder.hpp"
#include "chaku/quant/quantize.hpp"

namespace chaku {
namespace detail {

/// Streams a stack's tensors into model.safetensors.
class SafetensorsWriter {
 public:
  /// `config` is the stack's `hf_settings`.
  SafetensorsWriter(const ModelParts& stack, const Config& config, const SaveOptions& options)
      : options_(options),
        reordered_head_dim_(stack.config.rope.pairing != config.rope.pairing ? config.shape.head_dim : 0),
        reordered_dims_(stack.config.rope.partial_rotary_factor != 0
                            ? rotated_dims(stack.config.rope, config.shape.head_dim)
                            : config.shape.head_dim),
        is_gemma_(config.gemma_layers) {
    if (options.format) {
      const std::string_view name = to_string(*options.format);
      if (!info(*options.format).is_float()) refuse_to_save(concat("its types are f32, f16 and bf16, not ", name));
    }
    const PartNames names = find_family("", config.family).hf_names();
    const std::vector<FilledPart> filled = filled_parts(stack);
    std::map<std::string, std::size_t> index_of_name;
    Format held = Format::f32;
    auto next = filled.begin();
    for (const Part& part : parts_of(config)) {
      FilledPart piece{part};  // a bias that the family has and the layer lacks is zeros, in its matrix's type
      if (next != filled.end() && next->part == part) {
        piece = *next++;
        piece.scale /= scale_in_config(part, config);
        held = piece.matrix ? piece.matrix->format() : piece.vector.format();
        if (!info(held).is_float() || piece.scale != 1 || offset_of(part) != 0) held = Format::f32;
        if (piece.matrix && piece.matrix->update() != nullptr)
          held = Format::f32;  // any other type would round it away
      }
      const Place place = names.places(part, config).front();
      const auto [found, is_new] = index_of_name.emplace(place.name, tensors_.size());
      if (is_new) tensors_.push_back({place, options.format.value_or(held)});
      Out& out = tensors_[found->second];
      if (!options.format && held != out.format) out.format = Format::f32;
      out.pieces.push_back(piece);
    }
    // The file may have no gaps, so this is how each tensor comes to be aligned.
    std::stable_partition(tensors_.begin(), tensors_.end(), [](const Out& out) { return out.format == Format::f32; });
  }

  /// The narrowest type that holds every tensor.
  Format dtype() const {
    const auto is_alike = [&](const Out& out) { return out.format == tensors_.front().format; };
    return std::all_of(tensors_.begin(), tensors_.end(), is_alike) ? tensors_.front().format : Format::f32;
  }

  void write(AtomicFolder& folder) {
    folder.begin_file("model.safetensors");
    const double total = write_header(folder);
    double done = 0;
    const auto report = [&] {
      if (options_.progress && !options_.progress(done / total)) fail(ErrorCode::cancelled, "the save was cancelled");
    };
    report();
    for (const Out& out : tensors_) {
      for (const FilledPart& piece : out.pieces) write_part(folder, piece, out);
      done += static_cast<double>(out.bytes());
      report();
    }
  }

 private:
  /// One tensor of the file. A fused or a stacked one holds several parts, in the order of `parts_of`.
  struct Out {
    Place place;
    Format format;
    std::vector<FilledPart> pieces{};

    std::size_t bytes() const {
      std::size_t total = 0;
      for (const FilledPart& piece : pieces) total += piece.part.rows * stored_bytes(format, piece.part.cols);
      return total;
    }
  };

  /// What config.json has transformers multiply a part's results by. Any other factor goes into the weights.
  static float scale_in_config(const Part& part, const Config& config) {
    if (part.kind == PartKind::o || part.kind == PartKind::down) return config.residual_scale;
    return part.kind == PartKind::embedding ? config.embedding_scale
           : part.kind == PartKind::output  ? config.logit_scale
                                            : 1;
  }

  /// What transformers adds to the stored values.
  float offset_of(const Part& part) const { return is_gemma_ && part.is_norm() ? 1 : 0; }

  /// Returns the size of the data that it describes.
  double write_header(AtomicFolder& folder) const {
    JsonDocument header;
    (header.root["__metadata__"] = Json::object())["format"] = "pt";
    std::uint64_t offset = 0;
    for (const Out& out : tensors_) {
      Json& entry = header.root[out.place.name] = Json::object();
      entry["dtype"] = upper_case(std::string(to_string(out.format)));
      Json& shape = entry["shape"] = Json::array();
      for (const std::uint64_t size : out.place.shape) shape.push_back(size);
      Json& span = entry["data_offsets"] = Json::array();
      span.push_back(offset);
      span.push_back(offset += out.bytes());
    }
    std::string text = header.root.dump();
    text.resize(round_up<std::size_t>(text.size(), 8), ' ');
    const std::uint64_t length = text.size();
    folder.write(std::as_bytes(std::span(&length, 1)));
    folder.write(std::as_bytes(std::span(text)));
    return static_cast<double>(offset);
  }

  /// A vector is taken as a column here, so that its values are reordered just as its matrix's rows are.
  void write_part(AtomicFolder& folder, const FilledPart& piece, const Out& out) const {
    const Part& part = piece.part;
    const int rows = part.is_matrix() ? part.rows : part.cols;
    const int cols = part.is_matrix() ? part.cols : 1;
    const bool is_rotated = part.kind == PartKind::q || part.kind == PartKind::k || part.kind == PartKind::q_norm ||
                            part.kind == PartKind::k_norm;
    const bool reorders = is_rotated && reordered_head_dim_ > 0;
    const int height = reorders ? reordered_head_dim_ : part.is_matrix() ? strip_rows : rows;
    const std::size_t row_bytes = stored_bytes(out.format, cols);
    std::vector<float> floats(static_cast<std::size_t>(height) * cols);
    std::vector<std::byte> bytes(height * row_bytes);
    for (int first = 0; first < rows; first += height) {
      const int count = std::min(height, rows - first);
      if (piece.matrix) piece.matrix->read_rows(first, count, floats.data());
      if (!piece.vector.empty()) std::copy_n(&piece.vector.values()[first], count, floats.data());
      for (float& value : std::span(floats).first(count * cols)) value = value * piece.scale - offset_of(part);
      check_in_range(out.format, std::span(floats).first(count * cols), out.place.name, ErrorCode::bad_argument);
      for (int row = 0; row < count; ++row) {
        const int to = reorders && row < reordered_dims_ ? place_in_halves(row, reordered_dims_) : row;
        narrow(out.format, &floats[row * cols], cols, &bytes[to * row_bytes]);
      }
      folder.write(std::span(bytes).first(count * row_bytes));
    }
  }

  const SaveOptions& options_;
  int reordered_head_dim_;  // 0 unless RoPE pairs neighbours, and transformers halves
  int reordered_dims_;      // of each head
  bool is_gemma_;
  std::vector<Out> tensors_;
};

}  // namespace detail

CHAKU_INLINE void save_model(const Model& model, const std::filesystem::path& folder, const SaveOptions& options) {
  const detail::ModelParts& stack = detail::impl_of(model);
  stack.refuse_if_sharded("save_model");
  const Config config = detail::hf_settings(stack);
  detail::SafetensorsWriter weights(stack, config, options);
  if (stack.files != nullptr && !stack.files->problem.empty()) {
    detail::fail(ErrorCode::bad_file, "the tokenizer's files cannot be saved: when the model was loaded, ",
                 stack.files->problem);
  }

  if (!config.pooling.problem.empty()) detail::refuse_to_save("its pooling would be lost. " + config.pooling.problem);

  // Of two files of one name, the first stays.
  std::map<std::string, std::string> files = detail::write_pooling_settings(config);
  files.emplace("config.json", detail::write_hf_config(config, weights.dtype()));
  if (stack.files != nullptr) files.insert(stack.files->contents.begin(), stack.files->contents.end());
  if (config.sampling != SuggestedSampling{})
    files.emplace("generation_config.json", detail::write_generation_config(config));

  detail::AtomicFolder out(folder);
  for (const auto& [name, contents] : files) {
    out.begin_file(name);
    out.write(std::as_bytes(std::span(contents)));
  }
  weights.write(out);
  out.commit();
}

}  // namespace chaku
