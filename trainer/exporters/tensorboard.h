// Writes the job's figures as a TensorBoard event file, from the first training step on.
#pragma once

#include <filesystem>

#include "steptare/exporter.h"
#include "views/tracked.h"

namespace steptare::internal {

class TensorBoard final : public Exporter {
 public:
  TensorBoard(const std::filesystem::path& folder, std::string run_id)
      : folder_(std::filesystem::absolute(folder)), run_id_(std::move(run_id)) {}

  static ExporterOptions options();
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  void Begin();

  std::filesystem::path folder_;
  std::string run_id_;
  std::filesystem::path file_;
  std::int64_t size_ = 0;
  TrackedPoints points_;
};

}  // namespace steptare::internal
