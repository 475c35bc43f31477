#include "config/yaml_spelling.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "fmt/format.h"

namespace hotrow::yaml {
namespace {

constexpr std::string_view kBlanks = " \t";

bool IsOneOf(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

// Follows just enough of the syntax to leave the text of every scalar as it is.
class Respeller {
 public:
  void AddLine(std::string_view line) {
    const size_t start = std::min(line.find_first_not_of(kBlanks), line.size());
    const auto spaces = static_cast<ptrdiff_t>(line.substr(0, start).find_last_not_of('\t') + 1);
    const bool is_empty = start == line.size();
    if (!is_empty && brackets_ == 0 && spaces <= parent_column_ && quote_ == 0)
      in_plain_ = in_block_scalar_ = false;
    node_column_.reset();

    if (in_block_scalar_) {
      out_ += line;
    } else if (!is_empty) {
      const bool is_indentation = brackets_ == 0 && line[start] != '#';
      out_ += is_indentation ? std::string(line.substr(0, start)) : std::string(start, ' ');
      for (size_t i = start; i < line.size();)
        i += quote_ != 0 ? AddQuoted(line.substr(i)) : AddUnquoted(line, i);
    }
    out_ += '\n';
  }

  std::string Finish() && { return std::move(out_); }

 private:
  // Each of these returns how many bytes it has taken.
  size_t Copy(std::string_view text) {
    out_ += text;
    return text.size();
  }

  size_t AddQuoted(std::string_view rest) {
    if (quote_ == '"' && rest.starts_with("\\'")) return 1;
    if (quote_ == '"' && rest[0] == '\\') return Copy(rest.substr(0, 2));
    if (rest[0] == quote_) quote_ = 0;
    return Copy(rest.substr(0, 1));
  }

  size_t AddUnquoted(std::string_view line, size_t column) {
    const std::string_view rest = line.substr(column);
    const char letter = rest[0];
    const char next = rest.size() > 1 ? rest[1] : ' ';
    if (IsOneOf(letter, kBlanks)) return Copy(in_plain_ ? rest.substr(0, 1) : " ");
    if (letter == '#' && (!in_plain_ || column == 0 || IsOneOf(line[column - 1], kBlanks))) {
      in_plain_ = false;
      return rest.size();
    }
    if (letter == ':' &&
        (IsOneOf(next, kBlanks) || (brackets_ > 0 && (!in_plain_ || IsOneOf(next, ",]}"))))) {
      in_plain_ = false;
      if (brackets_ == 0) parent_column_ = node_column_.value_or(static_cast<ptrdiff_t>(column));
      out_ += IsOneOf(next, kBlanks) ? ":" : ": ";
      return 1;
    }
    if (brackets_ > 0 && IsOneOf(letter, ",]}")) {
      in_plain_ = false;
      if (letter != ',') --brackets_;
    } else if (!in_plain_) {
      return StartNode(rest, static_cast<ptrdiff_t>(column));
    }
    return Copy(rest.substr(0, 1));
  }

  size_t StartNode(std::string_view rest, ptrdiff_t column) {
    const char letter = rest[0];
    const auto is_word = [&](std::string_view word) {
      return rest.starts_with(word) && (rest == word || IsOneOf(rest[word.size()], kBlanks));
    };
    if (column == 0 && is_word("---")) return Copy("---");
    if (is_word("-") || is_word("?")) {
      if (brackets_ == 0) parent_column_ = column;
      return Copy(rest.substr(0, 1));
    }
    if (!node_column_) node_column_ = column;
    if (letter == '&' || letter == '*')
      return AddAnchor(rest.substr(0, rest.find_first_of(" \t,[]{}")));
    if (letter == '!')
      return Copy(rest.substr(0, rest.find_first_of(rest.starts_with("!<") ? kBlanks : " \t,]}")));
    if (letter == '[' || letter == '{') {
      ++brackets_;
    } else if (letter == '"' || letter == '\'') {
      quote_ = letter;
    } else {
      in_plain_ = true;
      in_block_scalar_ = letter == '|' || letter == '>';
    }
    return Copy(rest.substr(0, 1));
  }

  size_t AddAnchor(std::string_view anchor) {
    out_ += anchor[0];
    for (const char letter : anchor.substr(1)) {
      if (absl::ascii_isalnum(letter) || letter == '_') {
        out_ += letter;
      } else {
        out_ += fmt::format("-{:02x}", static_cast<unsigned char>(letter));
      }
    }
    return anchor.size();
  }

  std::string out_;
  size_t brackets_ = 0;  // How many are open.
  char quote_ = 0;       // The one that is open.

  // These two go on for as long as lines are indented beyond the key or the dash that they follow.
  bool in_plain_ = false;
  bool in_block_scalar_ = false;
  ptrdiff_t parent_column_ = -1;

  std::optional<ptrdiff_t> node_column_;  // Of the line's first node, which may prove to be a key.
};

}  // namespace

std::string Respell(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::string(text);  // It is UTF-16.
  constexpr std::string_view kByteOrderMark = "\ufeff";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string lines =
      absl::StrReplaceAll({text.data(), text.size()}, {{"\r\n", "\n"}, {"\r", "\n"}});
  // Unicode's own line ends must not end a comment in a file with ordinary ones, as editors differ.
  if (lines.find('\n') == std::string::npos)
    absl::StrReplaceAll({{"\u0085", "\n"}, {"\u2028", "\n"}, {"\u2029", "\n"}}, &lines);
  Respeller respeller;
  for (std::string_view rest = lines; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    respeller.AddLine(line);
  }
  return std::move(respeller).Finish();
}

}  // namespace hotrow::yaml
