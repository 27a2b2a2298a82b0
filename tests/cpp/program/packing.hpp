// Payloads made from the format's description alone, around any content.
#pragma once

#include <zstd.h>

#include <string>

#include "program/manifest.hpp"

namespace opgraft::samples {

inline constexpr std::size_t kHeaderBytes = 24;

inline std::string word(std::size_t value) {
  return {static_cast<char>(value), static_cast<char>(value >> 8U), static_cast<char>(value >> 16U),
          static_cast<char>(value >> 24U)};
}

inline std::string pack(const program::Content& content, bool checksum = true) {
  const std::string plain = content.manifest + content.blobs;
  std::string frame(ZSTD_compressBound(plain.size()), '\0');
  ZSTD_CCtx* context = ZSTD_createCCtx();
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, checksum ? 1 : 0);
  frame.resize(ZSTD_compress2(context, frame.data(), frame.size(), plain.data(), plain.size()));
  ZSTD_freeCCtx(context);
  return std::string("OPGRAFT\0", 8) + word(1) + word(content.manifest.size()) + word(content.blobs.size()) +
         word(frame.size()) + frame;
}

}  // namespace opgraft::samples
