#include "tables/formats/json_object.h"

#include <cstddef>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "nlohmann/json.hpp"

namespace hotrow {
namespace {

constexpr size_t kMaxJsonDepth = 16;

// The library's own reader would silently keep the last of two equal keys. Each function returns
// whether to go on.
class MemberReader final : public nlohmann::json::json_sax_t {
  using Json = nlohmann::json;

 public:
  explicit MemberReader(UseMember use) : use_(use) {}

  const absl::Status& status() const { return status_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(Json::binary_t& value) override { return Add(value); }
  bool start_object(size_t /*size*/) override { return Open(Json::object()); }
  bool start_array(size_t /*size*/) override { return Open(Json::array()); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(std::string& key) override {
    open_.back().key = key;
    const bool is_new =
        open_.size() == 1 ? top_keys_.insert(key).second : !open_.back().value.contains(key);
    return is_new || GoOnIfOk(DataLoss("the key {} appears twice", Quote(key)));
  }

  bool parse_error(size_t byte, const std::string& /*token*/,
                   const Json::exception& error) override {
    return GoOnIfOk(dynamic_cast<const Json::out_of_range*>(&error) != nullptr
                        ? DataLoss("invalid JSON: a number is out of range")
                        : DataLoss("invalid JSON at byte {}", byte));
  }

 private:
  struct Container {
    Json value;
    std::string key;  // Of the member that is being read.
  };

  bool GoOnIfOk(absl::Status status) {
    status_ = std::move(status);
    return status_.ok();
  }

  bool Open(Json container) {
    if (open_.empty() && !container.is_object()) return Add(std::move(container));
    if (open_.size() >= kMaxJsonDepth)
      return GoOnIfOk(DataLoss("its JSON is nested too deeply; the limit is {}", kMaxJsonDepth));
    open_.push_back({std::move(container)});
    return true;
  }

  bool Close() {
    Json whole = std::move(open_.back().value);
    open_.pop_back();
    return open_.empty() || Add(std::move(whole));
  }

  bool Add(Json value) {
    if (open_.empty()) return GoOnIfOk(DataLoss("its JSON is not an object"));
    auto& [parent, key] = open_.back();
    if (open_.size() == 1) return GoOnIfOk(use_(key, value));
    (parent.is_array() ? parent.emplace_back() : parent[key]) = std::move(value);
    return true;
  }

  const UseMember use_;
  absl::Status status_;
  std::vector<Container> open_;  // The outermost is first, and stays empty.
  std::unordered_set<std::string> top_keys_;
};

}  // namespace

absl::Status ForEachMember(std::string_view text, UseMember use) {
  MemberReader reader(use);
  nlohmann::json::sax_parse(text, &reader);
  return reader.status();
}

}  // namespace hotrow
