#include "config/yaml_reader.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/text.h"
#include "base/units.h"

namespace hotrow::yaml {
namespace {

using Kind = Document::Kind;

// What text picks up in web pages and word processors, and a reader of the file may not notice.
struct LookAlike {
  std::string_view character;
  std::string_view name;
};

constexpr auto kLookAlikes = std::to_array<LookAlike>({{"\u00a0", "a non-breaking space"},
                                                       {"\u200b", "a zero-width space"},
                                                       {"\ufeff", "a byte order mark"},
                                                       {"\u200e", "a left-to-right mark"},
                                                       {"\u3000", "a full-width space"},
                                                       {"\u2018", "a curly quote"},
                                                       {"\u2019", "a curly quote"},
                                                       {"\u201c", "a curly quote"},
                                                       {"\u201d", "a curly quote"},
                                                       {"\u201e", "a curly quote"}});

// The end of a message about `text`.
std::string LookAlikeIn(std::string_view text) {
  for (const auto& [character, name] : kLookAlikes) {
    if (text.find(character) != std::string_view::npos) return fmt::format("; it has {}", name);
  }
  return "";
}

absl::Status UnknownKey(const Value& key, std::span<const Field> fields) {
  std::vector<std::string_view> keys;
  for (const Field& field : fields) keys.push_back(field.key);
  return InvalidArgument("{}: unknown key {}{}; {}", key.Origin(), Quote(key.key),
                         LookAlikeIn(key.key), Suggest(key.key, keys));
}

absl::Status ReadMap(const Value& map, std::span<const Field> fields) {
  Document& document = *map.document;
  if (map.kind() != Kind::kMap && map.kind() != Kind::kNull)
    return map.Error("expected 'key: value' pairs" + LookAlikeIn(map.text()));
  std::vector<bool> seen(fields.size());
  HOTROW_RETURN_IF_ERROR(document.ForEachEntry(map.node, [&](NodeId key, NodeId node) {
    const Value value{&document, node, document.LineOf(key), document.TextOf(key)};
    const auto field = std::ranges::find(fields, Lowercase(value.key), &Field::key);
    if (field == fields.end()) return UnknownKey(value, fields);
    if (seen[field - fields.begin()]) return value.Error("this key is given twice");
    seen[field - fields.begin()] = true;
    return field->read(value);
  }));
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].required && !seen[i])
      return map.Error(fmt::format("the key '{}' is missing", fields[i].key));
  }
  return absl::OkStatus();
}

// Programs that read YAML 1.1 and write it again, as Helm does, turn the names y, no and off into
// booleans, and 1000000 or 1e6 into 1e+06. The original cannot be recovered. This returns what YAML
// takes a plain `text` for if it may be such a result, and otherwise "".
std::string_view RewrittenAs(std::string_view text) {
  const std::string word = Lowercase(text);
  if (word == "true" || word == "false") return "a boolean";
  const bool has_exponent =
      word.find("e+") != std::string::npos || word.find("e-") != std::string::npos;
  const bool is_float =
      word == ".inf" || word == "-.inf" || word == ".nan" ||
      (has_exponent && word.find_first_not_of("0123456789.e+-") == std::string::npos &&
       ParseNumber<double>(word));
  return is_float ? "a number" : "";
}

absl::Status CheckIsText(const Value& value) {
  const std::string_view text = value.text();
  if (!value.document->IsPlain(value.node) || text.empty()) return absl::OkStatus();
  if (const auto type = value.kind() == Kind::kNull ? "null" : RewrittenAs(text); !type.empty()) {
    return value.Error(fmt::format(
        "{} is {} to YAML, where text is expected; put the text in quotes, in this file or in the "
        "one that it was made from, such as Helm's values",
        Quote(text), type));
  }
  for (const auto& [character, name] : kLookAlikes) {
    if (text.starts_with(character) || text.ends_with(character)) {
      return value.Error(
          fmt::format("{} starts or ends with {}; remove it, or put the text in straight quotes",
                      Quote(text), name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Value::Error(std::string_view message) const {
  return InvalidArgument("{}: {}{}{}", Origin(), key, key.empty() ? "" : ": ", message);
}

absl::Status Read(const std::string& text, std::string_view file, const Reader& reader) {
  HOTROW_ASSIGN_OR_RETURN(Document document, Document::Parse(text, file));
  return reader({&document, document.root(), document.LineOf(document.root())});
}

Reader Map(std::vector<Field> fields) {
  return [fields = std::move(fields)](const Value& map) { return ReadMap(map, fields); };
}

Reader Each(Reader item) {
  return [item = std::move(item)](const Value& list) -> absl::Status {
    if (list.CountItems() == 0) {
      return list.Error(
          "expected a list of at least one item, as [a, b] or on lines that start '- '" +
          LookAlikeIn(list.text()));
    }
    return list.document->ForEachItem(list.node, [&](NodeId node) {
      return item({list.document, node, list.document->LineOf(node), list.key});
    });
  };
}

Reader Scalar(std::function<absl::Status(std::string_view)> use) {
  return [use = std::move(use)](const Value& value) {
    if (value.kind() == Kind::kNull) return value.Error("the value is missing");
    if (value.kind() != Kind::kScalar) return value.Error("expected a single value");
    HOTROW_RETURN_IF_ERROR(value.Charge(value.text().size()));
    absl::Status status = use(Trim(value.text()));
    if (status.ok()) return status;
    return value.Error(fmt::format("{}{}", Message(status), LookAlikeIn(value.text())));
  };
}

Reader Text(std::string& out) {
  return [&out](const Value& value) {
    HOTROW_RETURN_IF_ERROR(CheckIsText(value));
    return Scalar([&](std::string_view text) {
      out = text;
      if (!text.empty() && Printable(text) == text) return absl::OkStatus();
      return InvalidArgument("{} is empty, or is not printable UTF-8", Quote(text));
    })(value);
  };
}

Reader Identifier(std::string& out) {
  return [&out](const Value& value) {
    if (!value.document->RunsOn(value.node)) return Text(out)(value);
    return value.Error(fmt::format(
        "{} runs on into the next line; look for a missing quote or comma, or too much indentation",
        Quote(value.text())));
  };
}

Reader Path(std::filesystem::path& out) {
  return [&out](const Value& value) {
    std::string text;
    HOTROW_RETURN_IF_ERROR(Text(text)(value));
    // A path holds each of its parts as a path too.
    HOTROW_RETURN_IF_ERROR(value.Charge(2 * sizeof(out) * (1 + std::ranges::count(text, '/'))));
    out = std::move(text);
    return absl::OkStatus();
  };
}

}  // namespace hotrow::yaml
