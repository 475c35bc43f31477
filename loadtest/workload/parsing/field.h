// Tells what a field of a trace holds, by its characters alone. The functions are thread-safe.

#pragma once

#include <string_view>

namespace hotrow::loadtest {

// The characters between ids, so that a bag may be written 1 2, 1|2, "1,2" or "[1, 2]".
inline constexpr std::string_view kBetweenIds = " |,[]";

// Removes the next id of a bag from `field` and returns it, or an empty view if there is none.
std::string_view TakeWord(std::string_view& field);

// Whether the field is a bag of hex numbers, which may begin with 0x, and of padding. That includes
// decimal numbers, and words such as "C1" and "add".
bool IsHex(std::string_view field);

// Whether the field is hex and is not decimal.
bool NeedsHex(std::string_view field);

// Whether the field needs hex, and is unlikely to be a word or a number such as 1e5.
bool LooksLikeHexIds(std::string_view field);

// Whether the field is a number, a date or a bag of ids.
bool IsNumeric(std::string_view field);

// Whether the field begins as a heading or a label does, and not as a number.
bool IsText(std::string_view field);

// Whether the field reads as one number in a locale that writes 1.5 as 1,5.
bool MayHaveDecimalComma(std::string_view field);

}  // namespace hotrow::loadtest
