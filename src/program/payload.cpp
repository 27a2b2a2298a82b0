#include "program/payload.hpp"

#include <fmt/core.h>
#include <zstd.h>

#include <algorithm>
#include <memory>
#include <new>

#include "opgraft/error.hpp"
#include "program/allowed_payloads.hpp"
#include "program/limits.hpp"
#include "program/manifest.hpp"
#include "program/validate.hpp"

namespace opgraft::program {
namespace {

// The header is the magic and four 32-bit little-endian words. The magic and the version never move.
constexpr std::string_view kMagic{"OPGRAFT\0", 8};
constexpr std::size_t kWordBytes = 4;
constexpr std::size_t kVersionAt = 8;
constexpr std::size_t kManifestBytesAt = 12;
constexpr std::size_t kBlobBytesAt = 16;
constexpr std::size_t kFrameBytesAt = 20;
constexpr std::size_t kHeaderBytes = 24;

static_assert(kHeaderBytes + ZSTD_COMPRESSBOUND(kMaxContentBytes) <= kMaxPayloadBytes);

constexpr int kCompressionLevel = 9;
constexpr int kWindowLog = 27;  // one architecture's code mostly repeats the one before, however far back that is

void append_word(std::string& bytes, std::size_t word) {
  for (std::size_t index = 0; index < kWordBytes; ++index) bytes += static_cast<char>(word >> (8 * index));
}

std::size_t word_at(std::string_view bytes, std::size_t at) {
  std::size_t word = 0;
  for (std::size_t index = 0; index < kWordBytes; ++index) {
    word |= std::size_t{static_cast<unsigned char>(bytes[at + index])} << (8 * index);
  }
  return word;
}

[[noreturn]] void damaged(std::string_view cause) {
  throw Error(fmt::format("the Program's payload is damaged: {}. Build the model again", cause));
}

void check_sizes(std::size_t manifest_bytes, std::size_t blob_bytes) {
  if (manifest_bytes > kMaxManifestBytes || blob_bytes > kMaxContentBytes - manifest_bytes) {
    throw Error(fmt::format(
        "the Program is damaged or too large: it has {} bytes of manifest and {} of code, and the limits are {} for "
        "the manifest and {} for both",
        manifest_bytes, blob_bytes, kMaxManifestBytes, kMaxContentBytes));
  }
}

std::string compress(std::string_view content) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  const auto checked = [](std::size_t result) {
    if (ZSTD_isError(result) != 0) throw Error(fmt::format("cannot compress a Program: {}", ZSTD_getErrorName(result)));
    return result;
  };
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, kCompressionLevel));
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_windowLog, kWindowLog));
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_enableLongDistanceMatching, 1));
  checked(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1));
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  frame.resize(checked(ZSTD_compress2(context.get(), frame.data(), frame.size(), content.data(), content.size())));
  return frame;
}

/// RFC 8878, section 3.1.1: the magic number, then a descriptor whose bit 2 announces the checksum.
bool is_frame_with_checksum(std::string_view frame) {
  return frame.size() > kWordBytes && word_at(frame, 0) == ZSTD_MAGICNUMBER &&
         (static_cast<unsigned char>(frame[kWordBytes]) & 4U) != 0;
}

/// In one call, for which zstd allocates no window, however large a one the frame asks for.
std::string decompress(std::string_view frame, std::size_t content_bytes) {
  if (!is_frame_with_checksum(frame) || ZSTD_findFrameCompressedSize(frame.data(), frame.size()) != frame.size()) {
    damaged("its content is not one zstd frame with a checksum");
  }
  if (ZSTD_getFrameContentSize(frame.data(), frame.size()) != content_bytes) {
    damaged("its header and its content disagree about their size");
  }
  std::string content(content_bytes, '\0');
  const std::size_t result = ZSTD_decompress(content.data(), content.size(), frame.data(), frame.size());
  if (ZSTD_isError(result) != 0) damaged(ZSTD_getErrorName(result));
  return content;
}

}  // namespace

std::uint32_t format_version(const Program& program) {
  return std::ranges::any_of(program.outputs, [](const Output& output) { return output.exact.has_value(); }) ? 2 : 1;
}

std::string write_payload(const Program& program) {
  validate(program);
  const Content content = write_manifest(program);
  check_sizes(content.manifest.size(), content.blobs.size());
  const std::string frame = compress(content.manifest + content.blobs);

  std::string payload(kMagic);
  append_word(payload, format_version(program));
  append_word(payload, content.manifest.size());
  append_word(payload, content.blobs.size());
  append_word(payload, frame.size());
  return payload + frame;
}

ContentSizes content_sizes(std::string_view payload) {
  if (payload.size() < kHeaderBytes) damaged(fmt::format("it has only {} bytes", payload.size()));
  if (!payload.starts_with(kMagic)) damaged("it does not start with opgraft's signature");
  const std::size_t version = word_at(payload, kVersionAt);
  if (version == 0) damaged("its format version is 0");
  if (version > kFormatVersion) {
    throw Error(fmt::format(
        "the Program has format version {}, and this opgraft reads up to version {}. Upgrade opgraft, or build the "
        "model again with this version",
        version, kFormatVersion));
  }
  if (payload.size() > kMaxPayloadBytes) {
    damaged(fmt::format("it has {} bytes, and the limit is {}", payload.size(), kMaxPayloadBytes));
  }
  const std::size_t frame_bytes = payload.size() - kHeaderBytes;
  if (const std::size_t announced = word_at(payload, kFrameBytesAt); announced != frame_bytes) {
    damaged(fmt::format("its header announces {} bytes, but {} follow", announced, frame_bytes));
  }
  const ContentSizes sizes{word_at(payload, kManifestBytesAt), word_at(payload, kBlobBytesAt)};
  check_sizes(sizes.manifest, sizes.blobs);
  return sizes;
}

Program read_payload(std::string_view payload) {
  content_sizes(payload);  // so that nothing past the limit is hashed
  require_allowed(payload);
  return read_any_payload(payload);
}

Program read_any_payload(std::string_view payload) {
  const ContentSizes sizes = content_sizes(payload);
  const std::string content = decompress(payload.substr(kHeaderBytes), sizes.manifest + sizes.blobs);
  const std::string_view view = content;
  Program program = read_manifest(view.substr(0, sizes.manifest), view.substr(sizes.manifest));
  validate(program);
  return program;
}

}  // namespace opgraft::program
