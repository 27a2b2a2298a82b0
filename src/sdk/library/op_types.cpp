#include "sdk/library/op_types.hpp"

#include <utility>

#include "sdk/guard.hpp"
#include "sdk/library/watch.hpp"

namespace opgraft::sdk {
namespace {

std::vector<Definition> watched_definitions() {
  std::vector<Definition> definitions;
  try {
    definitions = define_operators();
  } catch (...) {
    throw Error("define_operators failed: " + current_message());
  }
  for (Definition& definition : definitions) {
    if (definition.cpu) definition.cpu = watched(std::move(definition.cpu), Placement::Cpu);
    if (definition.cuda) definition.cuda = watched(std::move(definition.cuda), Placement::Cuda);
  }
  return definitions;
}

}  // namespace

const std::vector<OpType>& op_types() {
  static const auto& types = *new std::vector<OpType>(group(watched_definitions()));
  return types;
}

}  // namespace opgraft::sdk
