#include "builtins/builtins.hpp"

// Weak, so that the library links with any subset of the folders.
namespace opgraft::builtins {

[[gnu::weak]] compiler::Builtin sparse_conv_builtin();
[[gnu::weak]] compiler::Builtin recurrent_builtin();
[[gnu::weak]] compiler::Builtin sparse_attention_builtin();

const std::vector<compiler::Builtin>& all() {
  static const std::vector<compiler::Builtin> list = [] {
    std::vector<compiler::Builtin> made;
    for (const auto make : {sparse_conv_builtin, recurrent_builtin, sparse_attention_builtin}) {
      if (make != nullptr) made.push_back(make());
    }
    return made;
  }();
  return list;
}

}  // namespace opgraft::builtins
