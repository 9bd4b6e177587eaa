// Checkpoints that block the loop only while the state is copied. A Checkpointer is for one thread
// at a time. It writes on a thread of its own, which exit() waits for and a forked child does not.
#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>

#include "steptare/cpu_state.h"
#include "steptare/state_dict.h"

namespace steptare {

class Run;
namespace internal {
class BackgroundWrite;
}

// A checkpoint could not be written or read. The message names the file and the cause.
class CheckpointError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct CheckpointerOptions {
  Run* run = nullptr;  // Where the time that Save and Wait block is booked, as `checkpoint`.
  StagingOptions staging;
};

class Checkpointer {
 public:
  explicit Checkpointer(CheckpointerOptions options = {});
  // Finishes the write. A failure that Wait never delivered is logged.
  ~Checkpointer();
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;

  // Waits for the previous write, copies the state and returns. The file, which torch.load reads,
  // is written aside, synced and renamed. If the previous write failed, this throws its
  // CheckpointError and saves nothing; calling again tries again.
  void Save(StateDict state, const std::filesystem::path& path);

  // Returns once the last save is on disk, or throws its CheckpointError.
  void Wait();

  // Whether Save or Wait would have to wait for a write.
  bool writing() const;

  const Staging& staging() const { return staging_; }

 private:
  void Collect();

  Run* run_;
  Staging staging_;
  std::unique_ptr<internal::BackgroundWrite> write_;
};

// Reads what a Checkpointer wrote, to the CPU. Throws CheckpointError if it is missing or damaged.
StateDict LoadCheckpoint(const std::filesystem::path& path);

}  // namespace steptare
