// A report in words and a table, for the terminal and the HTML page alike. None of it is escaped.

#pragma once

#include <string>
#include <vector>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// What was tested.
std::string Title(const Report& report);

// Headings, then a row per run.
std::vector<std::vector<std::string>> TableOf(const Report& report);

// Errors by status, what was verified, warnings, and what a search found.
std::vector<std::string> NotesOn(const Report& report);

}  // namespace hotrow::loadtest
