// The text and table of a report, which the terminal output and the HTML page share. Nothing here
// is escaped. The functions are thread-safe.

#pragma once

#include <string>
#include <vector>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// Returns a line that names the model, the server and its device.
std::string Title(const Report& report);

// Returns a row of headings, followed by a row for each run.
std::vector<std::vector<std::string>> TableOf(const Report& report);

// Returns notes on the errors by status, the verification, any warnings and the result of a search.
std::vector<std::string> NotesOn(const Report& report);

}  // namespace hotrow::loadtest
