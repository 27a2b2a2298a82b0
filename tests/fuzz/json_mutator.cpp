#include "fuzz/json_mutator.hpp"

#include <algorithm>
#include <array>
#include <iterator>

namespace fuzz {
namespace {

constexpr auto kEdgeNumbers = std::to_array<std::string_view>(
    {"-1", "8", "16", "32", "33", "128", "255", "256", "1024", "65536", "2147483647", "2147483648", "-2147483648",
     "4294967296", "4611686018427387904", "9223372036854775807", "-9223372036854775808", "18446744073709551615"});
constexpr auto kOddValues = std::to_array<std::string_view>(
    {"null", "true", "false", "0.5", "1e999", "[]", "{}", R"("")", R"("%00")", R"("%FF")", R"("%0A")", R"("%F")",
     R"("%C3%A9")", R"("%ED%A0%80")", R"("%F0%9F%99%82")", R"("\u0000\"")", "[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]"});

struct JsonValue {
  std::size_t member;  ///< where its key starts, or `begin` in a list
  std::size_t begin;
  std::size_t end;
  std::string_view key;  ///< the nearest
  std::size_t lists;     ///< between that key and the value

  [[nodiscard]] std::string place() const { return std::string(key).append(lists, '['); }
};

std::size_t end_of_token(std::string_view text, std::size_t at) {
  if (text[at] != '"') return std::min(text.find_first_of(",:]}", at + 1), text.size());
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return std::min(at + 1, text.size());
}

/// As many as can be made out: the text may be broken.
std::vector<JsonValue> values_in(std::string_view text) {
  std::vector<JsonValue> values;
  std::vector<JsonValue> open;
  values.reserve(text.size() / 2);
  std::string_view key;
  for (std::size_t at = 0; at < text.size();) {
    JsonValue value{at - (key.empty() ? 0 : key.size() + 1), at, at + 1, key, 0};
    if (key.empty() && !open.empty()) value = {at, at, at + 1, open.back().key, open.back().lists + 1};
    key = {};
    if (text[at] == '[' || text[at] == '{') {
      open.push_back(value);
    } else if ((text[at] == ']' || text[at] == '}') && !open.empty()) {
      values.emplace_back(open.back()).end = value.end;
      open.pop_back();
    } else if (text[at] != ',') {
      value.end = end_of_token(text, at);
      if (value.end < text.size() && text[value.end] == ':') {
        key = text.substr(at, value.end++ - at);
      } else {
        values.push_back(value);
      }
    }
    at = value.end;
  }
  return values;
}

const auto& any_of(const auto& items, Random& random) {
  return *std::next(items.begin(), static_cast<std::ptrdiff_t>(random() % items.size()));
}

}  // namespace

JsonMutator::JsonMutator(const std::vector<std::string>& examples) {
  for (const std::string& example : examples) {
    for (const JsonValue& value : values_in(example)) {
      std::vector<std::string>& known = values_by_place_[value.place()];
      const std::string text = example.substr(value.begin, value.end - value.begin);
      if (std::ranges::find(known, text) == known.end()) known.push_back(text);
    }
  }
}

void JsonMutator::mutate(std::string& text, Random& random) const {
  const std::vector<JsonValue> values = values_in(text);
  if (values.empty()) return;
  const JsonValue value = any_of(values, random);
  const auto replace = [&](std::string_view with) { text.replace(value.begin, value.end - value.begin, with); };
  const auto example_for = [&](const std::string& place) -> std::string_view {
    const auto known = values_by_place_.find(place);
    return any_of((known != values_by_place_.end() ? *known : any_of(values_by_place_, random)).second, random);
  };

  const char first = text[value.begin];
  const auto choice = random() % 16;
  if (choice < 7 && (first == '-' || (first >= '0' && first <= '9'))) {
    replace(choice < 4 ? std::to_string(random() % 8) : std::string(any_of(kEdgeNumbers, random)));
  } else if (choice < 7 && first == '[') {
    const std::string item(example_for(value.place() + '['));
    text.insert(value.end - 1, value.end - value.begin > 2 ? ',' + item : item);
  } else if (choice < 11) {
    replace(example_for(value.place()));
  } else if (choice < 12) {
    text.insert(value.end, ',' + text.substr(value.member, value.end - value.member));
  } else if (choice < 14) {
    const bool comma_before = value.member > 0 && text[value.member - 1] == ',';
    const bool comma_after = !comma_before && text[value.end] == ',';
    text.erase(value.member - comma_before, value.end - value.member + comma_before + comma_after);
  } else {
    replace(any_of(kOddValues, random));
  }
}

}  // namespace fuzz
