// Helpers for messages that repeat what a user wrote.

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow {

// Escapes control characters and invalid UTF-8, so that `text` stays one line of plain text.
std::string Printable(std::string_view text);

// Puts `text` in single quotes, made printable and cut to a length that fits a message.
std::string Quote(std::string_view text);

// Quotes the first few texts, as in "'a', 'b', 'c' and 5 more".
std::string QuoteSome(std::span<const std::string> texts);

// `text` as one word of a command that a user can paste into a shell.
std::string ShellWord(std::string_view text);

// The end of a message about a word that is not among `choices`: "did you mean 'x'?" with the
// nearest one, and the choices themselves if they are few.
std::string Suggest(std::string_view word, std::span<const std::string_view> choices);

// Counts a noun, as in "1 row" and "2 rows".
std::string Plural(size_t count, std::string_view noun);

// The parts between separators, empty ones included.
std::vector<std::string_view> Split(std::string_view text, char separator);

std::string_view Trim(std::string_view text);
std::string Lowercase(std::string_view text);

}  // namespace hotrow
