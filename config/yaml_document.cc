#include "config/yaml_document.h"

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "config/yaml_events.h"

namespace hotrow::yaml {
namespace {

// docs/limits.md states these.
constexpr size_t kBaseAllowance = 64 * kMiB;
constexpr size_t kAllowancePerByte = 8;
constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxScalarBytes = kMiB;

// About what a hash table takes for a short key.
constexpr size_t kHashEntryBytes = 80;

bool IsNullWord(std::string_view text) {
  return text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL";
}

}  // namespace

class Document::Builder {
 public:
  explicit Builder(Document& document) : document_(document) {}

  absl::Status Add(const Event& event) {
    if (event.type == Event::Type::kEnd) return Close();
    if (event.tag.size() > 1 && event.tag.starts_with('!')) {
      return Error(
          event.line,
          fmt::format("{} is a tag, which has no meaning here; if it is text, put it in quotes",
                      Quote(event.tag)));
    }
    HOTROW_RETURN_IF_ERROR(document_.Charge(
        sizeof(Node) + event.text.size() + event.tag.size() + event.anchor.size(), event.line));
    HOTROW_ASSIGN_OR_RETURN(const Node node, NodeFor(event));
    const NodeId id = Append(node, event.line);
    if (open_.empty() && document_.KindOf(id) != Kind::kNull) {
      if (std::exchange(document_.root_, id) != NodeId{})
        return Error(event.line, "a second YAML document starts here; there may be only one");
    }
    if (event.type == Event::Type::kAlias) return absl::OkStatus();
    if (!event.anchor.empty() && anchors_.insert_or_assign(std::string(event.anchor), id).second)
      HOTROW_RETURN_IF_ERROR(document_.Charge(kHashEntryBytes, event.line));
    if (event.type == Event::Type::kScalar) return absl::OkStatus();
    open_.push_back(id);
    if (open_.size() <= kMaxDepth) return absl::OkStatus();
    return Error(event.line,
                 fmt::format("invalid YAML: it is nested more than {} deep", kMaxDepth));
  }

 private:
  absl::Status Error(size_t line, std::string_view message) const {
    return InvalidArgument("{}:{}: {}", document_.file_, line, message);
  }

  absl::StatusOr<Node> NodeFor(const Event& event) {
    if (event.type == Event::Type::kListStart) return Node{.kind = Kind::kList};
    if (event.type == Event::Type::kMapStart) return Node{.kind = Kind::kMap};
    return event.type == Event::Type::kAlias ? AliasFor(event) : ScalarFor(event);
  }

  absl::StatusOr<Node> AliasFor(const Event& event) const {
    const auto found = anchors_.find(std::string(event.anchor));
    if (found == anchors_.end())
      return Error(event.line, "no anchor of this alias's name comes before it");
    const Node& target = document_.At(found->second);
    if (target.kind >= Kind::kList && target.link == 0)
      return Error(event.line, "this alias is inside what it refers to");
    return AliasTo(found->second);
  }

  Node AliasTo(NodeId id) const {
    return Node{.kind = Kind::kNull,
                .is_alias = true,
                .link = static_cast<uint32_t>(document_.Resolve(id))};
  }

  absl::StatusOr<Node> ScalarFor(const Event& event) {
    if (event.text.size() > kMaxScalarBytes)
      return Error(event.line,
                   fmt::format("a value is longer than {}", FormatSize(kMaxScalarBytes)));
    if (event.text.find('\0') != std::string_view::npos)
      return Error(event.line, fmt::format("{} is not printable", Quote(event.text)));
    const auto start = static_cast<uint32_t>(document_.texts_.size());
    document_.texts_.append(event.text).push_back('\0');
    return Node{.kind = event.is_plain && IsNullWord(event.text) ? Kind::kNull : Kind::kScalar,
                .is_plain = event.is_plain || event.tag == "tag:yaml.org,2002:merge",
                .runs_on = event.runs_on,
                .link = start};
  }

  NodeId Append(Node node, size_t line) {
    node.line = line & ((1U << kLineBits) - 1);
    document_.nodes_.push_back(node);
    return NodeId{static_cast<uint32_t>(document_.nodes_.size() - 1)};
  }

  absl::Status Close() {
    const NodeId id = open_.back();
    open_.pop_back();
    Node& node = document_.nodes_[static_cast<size_t>(id)];
    node.link = static_cast<uint32_t>(document_.nodes_.size());
    if (node.kind != Kind::kMap) return absl::OkStatus();
    HOTROW_RETURN_IF_ERROR(Merge(id));
    node.link = static_cast<uint32_t>(document_.nodes_.size());
    return absl::OkStatus();
  }

  // Appends aliases of the entries that the last map inherits through `<<`. Its own keys win, and
  // then those of the earlier sources. The sources have been through this already, so the work is
  // the same however deeply merges are nested.
  absl::Status Merge(NodeId map) {
    std::optional<NodeId> sources;
    HOTROW_RETURN_IF_ERROR(document_.ForEachPair(map, [&](NodeId key, NodeId value) {
      if (!document_.IsMergeKey(key) || !std::exchange(sources, value)) return absl::OkStatus();
      return Error(document_.LineOf(key), "<<: this key is given twice; list both, as [*a, *b]");
    }));
    if (!sources) return absl::OkStatus();

    const size_t line = document_.LineOf(*sources);
    std::unordered_set<std::string> taken;
    size_t taken_bytes = 0;  // Charged only until this returns.
    const auto take_keys = [&](NodeId from) {
      return document_.ForEachEntry(from, [&](NodeId key, NodeId) {
        const std::string_view text = document_.TextOf(key);
        if (!taken.insert(Lowercase(text)).second) return absl::OkStatus();
        taken_bytes += kHashEntryBytes + text.size();
        return document_.Charge(kHashEntryBytes + text.size(), line);
      });
    };
    const auto inherit = [&](NodeId source) {
      if (document_.KindOf(source) != Kind::kMap)
        return Error(line, "<<: expected an alias of 'key: value' pairs, or a list of them");
      HOTROW_RETURN_IF_ERROR(document_.Charge(sizeof(Node), line));
      HOTROW_RETURN_IF_ERROR(document_.ForEachEntry(source, [&](NodeId key, NodeId value) {
        const std::string_view text = document_.TextOf(key);
        if (!taken.contains(Lowercase(text))) {
          for (const NodeId each : {key, value}) Append(AliasTo(each), document_.LineOf(each));
        }
        return document_.Charge(2 * sizeof(Node) + text.size(), line);
      }));
      return take_keys(source);
    };
    HOTROW_RETURN_IF_ERROR(take_keys(map));
    HOTROW_RETURN_IF_ERROR(document_.KindOf(*sources) == Kind::kList
                               ? document_.ForEachItem(*sources, inherit)
                               : inherit(*sources));
    document_.charged_ -= taken_bytes;
    return absl::OkStatus();
  }

  Document& document_;
  std::vector<NodeId> open_;  // The lists and maps that have not ended. Their `link` is still 0.
  std::unordered_map<std::string, NodeId> anchors_;
};

Document::Document(std::string_view file, size_t file_bytes)
    : file_(file), texts_(1, '\0'), allowance_(kBaseAllowance + kAllowancePerByte * file_bytes) {}

absl::StatusOr<Document> Document::Parse(const std::string& text, std::string_view file) {
  static_assert(sizeof(Node) == 8);
  Document document(file, text.size());
  Builder builder(document);
  HOTROW_RETURN_IF_ERROR(
      ForEachEvent(text, file, [&](const Event& event) { return builder.Add(event); }));
  return document;
}

std::string_view Document::TextOf(NodeId id) const {
  const Node& node = At(Resolve(id));
  return node.kind >= Kind::kList ? "" : &texts_[node.link];
}

absl::Status Document::ForEachItem(NodeId list, absl::FunctionRef<absl::Status(NodeId)> use) const {
  list = Resolve(list);
  for (uint32_t next = static_cast<uint32_t>(list) + 1; next < At(list).link;) {
    HOTROW_RETURN_IF_ERROR(use(NodeId{next}));
    const Node& item = nodes_[next];
    next = item.kind >= Kind::kList ? item.link : next + 1;
  }
  return absl::OkStatus();
}

absl::Status Document::ForEachPair(NodeId map,
                                   absl::FunctionRef<absl::Status(NodeId, NodeId)> use) const {
  NodeId key{};
  bool is_key = false;
  return ForEachItem(map, [&](NodeId item) {
    is_key = !is_key;
    if (is_key) key = item;
    return is_key ? absl::OkStatus() : use(key, item);
  });
}

absl::Status Document::ForEachEntry(NodeId map,
                                    absl::FunctionRef<absl::Status(NodeId, NodeId)> use) const {
  if (KindOf(map) == Kind::kNull) return absl::OkStatus();
  return ForEachPair(map, [&](NodeId key, NodeId value) {
    return IsMergeKey(key) ? absl::OkStatus() : use(key, value);
  });
}

size_t Document::CountItems(NodeId list) const {
  size_t count = 0;
  if (KindOf(list) != Kind::kList) return count;
  ForEachItem(list, [&](NodeId) {
    ++count;
    return absl::OkStatus();
  }).IgnoreError();
  return count;
}

absl::Status Document::Charge(size_t bytes, size_t line) {
  charged_ += bytes;
  if (charged_ <= allowance_) return absl::OkStatus();
  return InvalidArgument(
      "{}:{}: the config is too large: its settings, with any aliases written out, would take over "
      "{} of memory, the most for a file of this size",
      file_, line, FormatSize(allowance_));
}

}  // namespace hotrow::yaml
