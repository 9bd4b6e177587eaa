// A file that replaces another all at once, or not at all. One thread at a time.
#pragma once

#include <cstddef>
#include <filesystem>

namespace steptare {

class AtomicFile {
 public:
  // Opens PATH.partial, and makes missing folders. The name is fixed so that what a killed writer
  // left is reused rather than piled up; a lock keeps a second live writer out.
  // Throws std::runtime_error, as Commit does.
  explicit AtomicFile(const std::filesystem::path& path);
  // Removes the partial file, unless it was committed.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  // A failure is kept for Commit, since torch's zip writer also writes from its destructor.
  void Write(const void* data, size_t size) noexcept;

  // Syncs the file, renames it and syncs its folder.
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_ = -1;
  int error_ = 0;
  bool renamed_ = false;
};

}  // namespace steptare
