#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "chaku/io/companion_files.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/lora.hpp"
#include "chaku/io/lora_merge.hpp"
#include "chaku/quantize/convert.hpp"
#include "chaku/quantize/llama_cpp_limits.hpp"
#include "chaku/quantize/mix.hpp"
#include "chaku/quantize/write_vocabulary.hpp"
#include "chaku/tokenizer/read_adapter_vocabulary.hpp"

// All of a GGUF file that is to be written, before any matrix is read.
namespace chaku::detail {

struct FilePlan {
  ModelPlan model;  ///< as the file will load, with the original weights for sources
  GgufMetadata metadata{};
  std::vector<FileTensor> tensors{};  ///< layer by layer, and then what lies outside the layers
  std::vector<std::string> warnings{};
};

/// Whether it is one of GGUF's block formats. FP8 counts as an original, as many models have no other.
inline bool is_quantized(Format format) { return !info(format).is_float() && format != Format::fp8; }

[[noreturn, gnu::cold]] inline void refuse_second_rounding(const Tensor& tensor, std::string_view why) {
  fail(ErrorCode::unsupported, tensor.name, " is already quantised, as ", to_string(tensor.format), ", and ", why,
       " would add a second rounding error to the first. Start from the model's original weights, in BF16 or F16");
}

/// A GGUF file has no place for an adapter beside its matrices.
[[gnu::cold]] inline void merge_updates(ModelPlan& plan, QuantizeType type) {
  for (PlannedTensor& tensor : plan.tensors) {
    if (tensor.source.update == nullptr) continue;
    if (is_quantized(tensor.source.format) && is_quantized(info(type).format))
      refuse_second_rounding(tensor.source, "merging an adapter into it");
    tensor.source = merged(tensor.source, tensor.source.update, Format::f32);
  }
}

/// A GGUF source keeps its keys, and the tensors that chaku has no use for.
[[gnu::cold]] inline std::vector<FileTensor> copy_from_gguf(const ModelFiles& files, const ModelPlan& plan,
                                                            GgufContents& contents) {
  const Gguf gguf(files.gguf_file());
  contents.architecture = gguf.at<std::string>("general.architecture");
  for (const std::string& key : gguf.keys()) contents.metadata.copy(gguf, key);
  for (const char* stale : {"split.", "general.alignment", "quantize.imatrix."}) contents.metadata.erase_under(stale);
  const std::string vocab_key = contents.architecture + ".vocab_size";
  if (gguf.has(vocab_key)) contents.metadata.set(vocab_key, plan.config.shape.vocab);  // an adapter may change it

  TensorTable stored = read_gguf_tensors(files, gguf);
  std::vector<FileTensor> tensors = lay_out(plan, &stored);
  for (const FileTensor& tensor : tensors) {
    stored.erase(tensor.name);
    if (!tensor.name.ends_with(".weight")) continue;
    for (const char* suffix : {".scale", ".input_scale"})  // a matrix's scale goes into its weights
      stored.erase(tensor.name.substr(0, tensor.name.rfind('.')) + suffix);
  }
  for (const std::string& name : stored.names()) {
    const FileTensor size{name, stored.shape(name)};
    if (size.weights() == 0 || size.rows() > 1 << 30 || size.shape.empty() || size.shape.back() > 1 << 30) {
      refuse(gguf.file().name(), concat("the shape of the tensor ", printable(name)), "Convert the model again");
    }
    FileTensor tensor =
        whole_tensor(name, size.shape, stored.get({name, size.shape}, static_cast<int>(size.rows()), size.cols()));
    tensor.is_exact = name.starts_with("dense_") || contains(name, "ssm_conv1d");
    contents.tensors[name] = std::move(tensor);
  }
  return tensors;
}

/// A model without a tokenizer that chaku reads works with token ids, and so does its file.
[[gnu::cold]] inline void write_tokenizer(const ModelFiles& files, const QuantizeOptions& options,
                                          GgufContents& contents, FilePlan& plan) {
  const Config& config = plan.model.config;
  const std::optional<ModelFiles> adapter =
      options.lora.empty() ? std::nullopt : std::optional(ModelFiles(options.lora));
  const bool has_tokens = (adapter && adapter->find("tokenizer.json")) ||
                          (files.is_gguf() ? Gguf(files.gguf_file()).has("tokenizer.ggml.tokens")
                                           : files.find("tokenizer.json").has_value());
  std::optional<Vocabulary> vocabulary;
  std::string problem = concat(files.name(), " has no tokenizer.json");
  try {
    if (has_tokens) vocabulary = adapter ? read_adapter_vocabulary(files, *adapter) : read_vocabulary(files);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported || files.is_gguf()) throw;
    problem = error.what();
  }
  contents.metadata.erase_under("tokenizer.");
  if (!vocabulary) {
    plan.warnings.push_back("the file will have no tokenizer, and will work only with token ids: " + problem);
    contents.metadata.set("tokenizer.ggml.model", "none");
    return VocabularyWriter::write_end_tokens(config, {}, {}, contents.metadata);
  }
  VocabularyWriter(*vocabulary, config, contents.architecture == "gemma4").write(contents.metadata);
  if (const std::string token = check_same_tokens(*vocabulary, contents.metadata); !token.empty()) {
    plan.warnings.push_back(concat("GGUF cannot say how the added token ", in_quotes(token),
                                   " treats the white space beside it, so such text may get other ids"));
  }
}

/// A tensor that is quantised already is copied if that is what was asked for. So are experts in MXFP4, for which
/// gpt-oss was trained.
[[gnu::cold]] inline void choose_formats(FilePlan& plan, const QuantizeOptions& options, bool is_calibrated) {
  const Mix mix(options.type, is_calibrated, MetadataReadBack(plan.metadata).gguf(), plan.tensors);
  for (FileTensor& tensor : plan.tensors) {
    const auto is_other = [](const FileTensor::Source& source) { return source.values.format != Format::mxfp4; };
    const bool keeps_mxfp4 = tensor.name.ends_with("_exps.weight") && !any_of(tensor.sources, is_other);
    tensor.format = keeps_mxfp4 ? Format::mxfp4 : mix.format_of(tensor);
    for (const FileTensor::Source& source : tensor.sources) {
      if (is_quantized(source.values.format) && is_quantized(tensor.format) && !tensor.can_copy(source))
        refuse_second_rounding(source.values, concat("making it ", to_string(tensor.format)));
    }
  }
  plan.metadata.set("general.file_type", info(options.type).file_type);
  plan.metadata.set("general.quantization_version", 2);
}

[[gnu::cold]] inline FilePlan plan_file(const ModelSource& source, const QuantizeOptions& options, bool is_calibrated) {
  const ModelFiles& files = files_of(source);
  const LoadOptions loading{.lora = options.lora, .families = options.families, .mtp = true};
  FilePlan plan{open_model(source, loading, known_families())};
  merge_updates(plan.model, options.type);
  const Config config = plan.model.config;

  GgufContents contents;
  if (files.is_gguf()) {
    plan.tensors = copy_from_gguf(files, plan.model, contents);
  } else {
    std::vector<FamilyType> families = options.families;
    families.insert(families.end(), known_families().begin(), known_families().end());
    plan.model = convert_to_gguf(plan.model, families, contents);
    plan.model.config.bos_token = config.bos_token;
    plan.model.config.end_tokens = config.end_tokens;
    plan.tensors = lay_out(plan.model);
  }
  // An adapter may bring its own tokens and settings.
  if (!files.is_gguf() || (!options.lora.empty() && !read_companion_files(ModelFiles(options.lora)).contents.empty())) {
    write_tokenizer(files, options, contents, plan);
    write_gguf_sampling(config.sampling, contents.metadata);
    write_gguf_pooling(config.pooling, contents);
    write_gguf_extras(config, contents.metadata);
    if (!config.sampling.problem.empty())
      plan.warnings.push_back("a suggestion for sampling is left out: " + config.sampling.problem);
  }
  plan.metadata = std::move(contents.metadata);
  for (auto& entry : contents.tensors) plan.tensors.push_back(std::move(entry.second));
  std::sort(plan.tensors.begin(), plan.tensors.end(), [](const FileTensor& a, const FileTensor& b) {
    return std::tuple(a.block() < 0, a.block(), std::string_view(a.name)) <
           std::tuple(b.block() < 0, b.block(), std::string_view(b.name));
  });
  choose_formats(plan, options, is_calibrated);
  if (!files.is_gguf())
    add_llama_cpp_limits(plan.model.config, MetadataReadBack(plan.metadata).gguf(), plan.tensors, plan.warnings);
  return plan;
}

}  // namespace chaku::detail
