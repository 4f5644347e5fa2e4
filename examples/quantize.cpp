// Writes a model as a GGUF file, with its weights rounded.
#include "chaku/quantize.hpp"

#include <csignal>
#include <string>

#include "common/flags.hpp"
#include "common/stopwatch.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

/// These signals cancel the work, so that its partial file is removed.
void cancel_on_signals() {
  const auto cancel = [](int number) { caught_signal = number; };
  std::signal(SIGINT, cancel);
  std::signal(SIGTERM, cancel);
  if (std::signal(SIGHUP, cancel) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // as under nohup
  std::signal(SIGXFSZ, SIG_IGN);                                             // the write then fails, with a message
}

void print_summary(const std::string& file, const chaku::QuantizeResult& result, double seconds) {
  const auto bytes = static_cast<double>(result.bytes);
  std::string formats;
  for (const auto& [format, count] : result.tensors)
    formats += concat(formats.empty() ? "" : ", ", count, " ", to_string(format));
  print(concat("wrote ", file, " in ", fixed(seconds, 0), " s: ", fixed(bytes / (1 << 20), 1), " MiB, ",
               fixed(8 * bytes / static_cast<double>(result.weights), 2), " bits a weight\ntensors: ", formats, "\n"));
}

void quantize(const QuantizeFlags& flags) {
  Stopwatch watch;
  chaku::QuantizeOptions options = flags.options;
  options.runtime = chaku::Runtime(flags.model.runtime);
  options.lora = flags.model.lora;
  options.warn = [](const std::string& warning) { report("warning: " + warning); };
  cancel_on_signals();
  const chaku::QuantizeResult result = [&] {
    ProgressBar bar("quantising", ProgressBar::or_lines);
    options.progress = [&](double fraction) {
      bar.show(fraction);
      return caught_signal == 0;
    };
    return chaku::quantize(flags.model.name, flags.output, options);
  }();
  caught_signal = 0;  // too late: the file is whole
  print_summary(flags.output, result, watch.lap());
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  const int status = programs::run([&] { programs::quantize(programs::parse_quantize(argc, argv)); });
  if (const int number = programs::caught_signal; number != 0) {  // so that a shell's loop ends too
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
  return status;
}
