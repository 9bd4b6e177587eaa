#include "job/log/reading/extents.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>

#include "job/log/records.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kChunk = 1 << 18;
// A larger file that still has the name which its writer gave it is taken to be one log.
constexpr std::int64_t kAlwaysSearched = 64 << 20;

[[noreturn]] void FailOn(const std::filesystem::path& path, int error = errno) {
  throw BadLog(path.string() + ": " + std::generic_category().message(error));
}

bool BeginsAsLog(std::string_view start) {
  return start.substr(0, 4096).find(kLogFormat) != start.npos;
}

// Gives its part of the spool back to the file system, once no extent has it.
struct SpoolPart {
  std::shared_ptr<std::FILE> file;
  off_t begin = 0;
  off_t end = 0;

  ~SpoolPart() {
    fallocate(fileno(file.get()), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, begin, end - begin);
  }
};

// Into one file for all, since there may be more logs than descriptors.
Extent Unpack(const std::filesystem::path& path) {
  static std::mutex mutex;
  static std::weak_ptr<std::FILE> shared;
  const std::scoped_lock lock(mutex);
  Extent extent{.path = path, .spool = shared.lock()};
  if (extent.spool == nullptr) {
    std::FILE* file = std::tmpfile();
    if (file == nullptr) file = fdopen(memfd_create("steptare", MFD_CLOEXEC), "w+");
    if (file == nullptr) FailOn(path);
    shared = extent.spool = std::shared_ptr<std::FILE>(file, std::fclose);
  }
  const int spool = fileno(extent.spool.get());
  constexpr off_t kBlock = 4096;  // Only whole blocks are given back.
  const auto whole_blocks = [](off_t bytes) { return (bytes + kBlock - 1) / kBlock * kBlock; };
  extent.begin = extent.size = lseek(spool, whole_blocks(lseek(spool, 0, SEEK_END)), SEEK_SET);
  const auto part = std::make_shared<SpoolPart>();
  part->file = extent.spool;
  part->begin = part->end = extent.begin;
  extent.spool = {part, part->file.get()};
  // zlib passes plain text through.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> packed(gzopen(path.c_str(), "rbe"), gzclose);
  if (packed == nullptr) FailOn(path);
  std::string chunk(kChunk, '\0');
  for (int got = 0; (got = gzread(packed.get(), chunk.data(),
                                  extent.size == extent.begin ? 4096 : kChunk)) > 0;) {
    part->end = whole_blocks(extent.size + got);
    if (write(spool, chunk.data(), got) != got) FailOn(path, ENOSPC);
    const bool first = std::exchange(extent.size, extent.size + got) == extent.begin;
    if (first && !BeginsAsLog(chunk)) return extent;
  }
  int error = Z_OK;
  gzerror(packed.get(), &error);
  if (error == Z_ERRNO) FailOn(path);
  if (error != Z_OK) throw BadLog(path.string() + ": the gzip file is damaged or cut short");
  return extent;
}

// At each header, also one that follows a torn line.
std::vector<Extent> Split(const Extent& whole) {
  constexpr std::string_view kBom = "\xEF\xBB\xBF";
  constexpr std::size_t kOverlap = 64;
  std::vector<Extent> parts = {whole};
  std::string chunk(std::min<std::int64_t>(kChunk + kOverlap, whole.size - whole.begin), '\0');
  std::int64_t lines = 0;
  for (std::int64_t at = whole.begin; at < whole.size; at += kChunk) {
    const std::string_view text(
        chunk.data(),
        whole.Read(chunk.data(), std::min<std::size_t>(chunk.size(), whole.size - at), at));
    for (const std::string_view header : {R"({"type":"header","format":"steptare-run-log")",
                                          R"({"type": "header", "format": "steptare-run-log")"}) {
      for (std::size_t found = text.find(header); found < kChunk;
           found = text.find(header, found + 1)) {
        const std::string_view before = text.substr(0, found);
        if (at == whole.begin && before.find('{') == before.npos) continue;
        Extent& part = parts.emplace_back(whole);
        part.begin = at + std::ssize(before) - (before.ends_with(kBom) ? std::ssize(kBom) : 0);
        part.lines_before = lines + std::ranges::count(before, '\n');
      }
    }
    lines += std::ranges::count(text.substr(0, kChunk), '\n');
  }
  std::ranges::sort(parts, {}, &Extent::begin);
  for (std::size_t i = 1; i < parts.size(); ++i) parts[i - 1].size = parts[i].begin;
  return parts;
}

}  // namespace

std::size_t Extent::Read(char* into, std::size_t bytes, std::int64_t offset) const {
  const int file = spool != nullptr ? fileno(spool.get())
                                    : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const ssize_t got = file < 0 ? -1 : pread(file, into, bytes, offset);
  const int error = errno;
  if (file >= 0 && spool == nullptr) close(file);
  if (got < 0) FailOn(path, error);
  return got;
}

std::vector<Extent> ExtentsOf(const std::filesystem::path& path) {
  if (path == "-") return Split(Unpack("/dev/stdin"));
  std::error_code error;
  const Extent whole{.path = path,
                     .size = static_cast<std::int64_t>(std::filesystem::file_size(path, error))};
  if (error == std::errc::not_supported) return Split(Unpack(path));
  if (error) FailOn(path, error.value());
  std::string start(4096, '\0');
  whole.Read(start.data(), start.size(), 0);
  if (start.starts_with("\x1F\x8B")) return Split(Unpack(path));
  if (!BeginsAsLog(start) || (whole.size > kAlwaysSearched && IsNamedAsLog(path))) return {whole};
  return Split(whole);
}

bool IsNamedAsLog(const std::filesystem::path& path) {
  return path.filename().string().find("Z.rank") != std::string::npos;
}

}  // namespace steptare::internal
