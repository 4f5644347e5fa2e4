# Turns the cpp blocks of Markdown files into one translation unit. A block is a whole program, or a function's body
# that may use llm, model, session and prompt.
/^```cpp$/ {
  block = "#line " FNR + 1 " \"" FILENAME "\"\n"
  inside = 1
  next
}
inside && /^```$/ {
  inside = 0
  if (block !~ /\nint main\(/) {
    block = "void body(const chaku::LanguageModel& llm, const chaku::Model& model, chaku::Session& session,\n" \
            "          std::vector<chaku::Token>& prompt) {{\n" block "}}\n"
  }
  code = code "namespace block_" ++blocks " {\n" block "}\n"
}
inside && /^#include/ {
  print
  $0 = ""
}
inside { block = block $0 "\n" }
END {
  print "#include <atomic>\n#include <chaku/text.hpp>\n#include <iostream>\n#include <thread>\n" code
  exit !blocks
}
