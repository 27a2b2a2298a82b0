// Linux only.
#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string>

namespace opgraft::platform {

/// The C++ declaration that a symbol stands for, or the symbol itself when it stands for none.
inline std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;  // or a C function named `f` would be read as the type float
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return text ? text.get() : symbol;
}

}  // namespace opgraft::platform
