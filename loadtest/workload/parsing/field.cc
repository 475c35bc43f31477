#include "loadtest/workload/parsing/field.h"

#include <algorithm>
#include <cstddef>

namespace hotrow::loadtest {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Few words of this length are made of the letters a to f.
constexpr size_t kLongHexDigits = 6;

bool IsMadeOf(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

bool HasHexPrefix(std::string_view word) {
  return word.starts_with("0x") || word.starts_with("0X");
}

bool StartsWithWord(std::string_view field) {
  const std::string_view word = TakeWord(field);
  return !word.empty() && !IsMadeOf(word.substr(0, 1), "0123456789+-.");
}

}  // namespace

std::string_view TakeWord(std::string_view& field) {
  field.remove_prefix(std::min(field.find_first_not_of(kBetweenIds), field.size()));
  const std::string_view word = field.substr(0, field.find_first_of(kBetweenIds));
  field.remove_prefix(word.size());
  return word;
}

bool IsHex(std::string_view field) {
  if (field.empty()) return false;
  for (std::string_view word; !(word = TakeWord(field)).empty();) {
    if (HasHexPrefix(word)) word.remove_prefix(2);
    if (word != "-1" && !IsMadeOf(word, "0123456789abcdefABCDEF")) return false;
  }
  return true;
}

bool NeedsHex(std::string_view field) {
  return IsHex(field) && field.find_first_of("abcdefxABCDEFX") != std::string_view::npos;
}

bool LooksLikeHexIds(std::string_view field) {
  std::string_view rest = field;
  const std::string_view word = TakeWord(rest);
  return (word.size() >= kLongHexDigits || HasHexPrefix(word)) && NeedsHex(field);
}

bool IsNumeric(std::string_view field) {
  if (StartsWithWord(field)) return LooksLikeHexIds(field);
  const bool has_digit = field.find_first_of(kDigits) != std::string_view::npos;
  return (has_digit && IsMadeOf(field, "0123456789+-.,:/ |[]eETZ")) || IsHex(field);
}

bool IsText(std::string_view field) { return StartsWithWord(field) && !LooksLikeHexIds(field); }

bool MayHaveDecimalComma(std::string_view field) {
  const size_t comma = field.find(',');
  return comma != std::string_view::npos && IsMadeOf(field.substr(0, comma), "-0123456789.") &&
         IsMadeOf(field.substr(comma + 1), kDigits);
}

}  // namespace hotrow::loadtest
