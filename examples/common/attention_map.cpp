#include "common/attention_map.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>
#include <vector>

#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

constexpr int cell = 20;
constexpr int margin = 16;
constexpr int letter_width = 8;  // a little over that of a 12-pixel monospace font
constexpr int heading_height = 72;
constexpr int key_steps = 11;

std::string xml_text(std::string_view text) {
  return replace_all(replace_all(replace_all(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
}

/// From pale to dark blue by the square root, as one token often takes most of a row and would hide the rest.
std::string colour(double weight) {
  const double depth = std::sqrt(std::clamp(weight, 0.0, 1.0));
  const auto mix = [&](int pale, int dark) { return std::lround(pale + (dark - pale) * depth); };
  return concat('#', std::hex, std::setfill('0'), std::setw(6), mix(238, 8) << 16 | mix(244, 48) << 8 | mix(251, 125));
}

void draw_cell(std::ostream& svg, int x, int y, double weight) {
  svg << "<rect x='" << x << "' y='" << y << "' width='" << cell - 1 << "' height='" << cell - 1 << "' fill='"
      << colour(weight) << "'/>\n";
}

void draw_text(std::ostream& svg, int x, int y, std::string_view text, std::string_view attributes = "") {
  svg << "<text x='" << x << "' y='" << y << "' " << attributes << '>' << xml_text(text) << "</text>\n";
}

}  // namespace

std::string attention_map(const float* weights, std::span<const std::string> labels, std::string_view title) {
  std::vector<std::string> shown;
  int longest = 0;
  for (const std::string& label : labels) {
    const bool is_blank = label.find_first_not_of(' ') == std::string::npos;
    shown.push_back(is_blank ? replace_all(label, " ", "·") : printable(label));
    longest = std::max(longest, static_cast<int>(shown.back().size()));
  }
  const auto count = static_cast<int>(labels.size());
  const int left = margin + longest * letter_width;
  const int bottom = heading_height + count * cell;
  const int width = std::max(left + count * cell + margin, 480);
  const int height = bottom + left;

  std::ostringstream svg;
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << width << "' height='" << height << "' viewBox='0 0 "
      << width << ' ' << height << "' font-family='monospace' font-size='12' fill='#222' xml:space='preserve'>\n"
      << "<rect width='100%' height='100%' fill='#fff'/>\n";
  draw_text(svg, margin, 26, title, "font-size='15' font-weight='bold'");
  draw_text(svg, margin, 46, "Each row's token attends to the tokens of the columns.");
  const int key_left = width - margin - key_steps * cell;
  for (int i = 0; i < key_steps; ++i) draw_cell(svg, key_left + i * cell, 12, std::pow(i / (key_steps - 1.0), 2));
  draw_text(svg, key_left - 4, 26, "0", "text-anchor='end'");
  draw_text(svg, width - margin - 14, 26, "1", "fill='#fff'");

  for (int row = 0; row < count; ++row) {
    const int x = left + row * cell;
    const int y = heading_height + row * cell;
    draw_text(svg, left - 5, y + 14, shown[row], "text-anchor='end'");
    draw_text(svg, -bottom - 4, x + 14, shown[row], "text-anchor='end' transform='rotate(-90)'");
    for (int col = 0; col <= row; ++col) draw_cell(svg, left + col * cell, y, weights[row * count + col]);
  }
  svg << "</svg>\n";
  return svg.str();
}

}  // namespace programs
