// The file is a TFRecord of Event messages. Their few fields take less code than linking protobuf.
#include "trainer/exporters/tensorboard.h"

#include <bit>
#include <system_error>

#include "base/process/descriptor.h"
#include "base/text/format.h"
#include "job/log/records.h"

namespace steptare::internal {
namespace {

template <typename Value>
std::string BytesOf(Value value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string Varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string Delimited(int field, const std::string& bytes) {
  return Varint(field << 3 | 2) + Varint(bytes.size()) + bytes;
}

std::string WithChecksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;  // CRC-32C.
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 * 0x82F63B78);
  }
  return bytes + BytesOf(std::rotr(~crc, 15) + 0xA282EAD8);
}

double UnixSeconds() { return Seconds(std::chrono::system_clock::now().time_since_epoch()); }

std::string EventRecord(const std::string& fields) {
  const std::string event = '\x09' + BytesOf(UnixSeconds()) + fields;
  return WithChecksum(BytesOf(std::uint64_t{event.size()})) + WithChecksum(event);
}

}  // namespace

ExporterOptions TensorBoard::options() {
  return {.name = "TensorBoard's file", .interval = std::chrono::seconds(1)};
}

// TensorBoard follows only the newest file of a folder, so one that is in use is left to its owner.
void TensorBoard::Begin() {
  std::filesystem::create_directories(folder_);
  std::filesystem::path folder = folder_;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().filename().native().find("tfevents") != std::string::npos)
      folder = folder_ / (FileLead(run_id_) + "steptare");
  }
  std::filesystem::create_directories(folder);
  file_ =
      folder / Format("events.out.tfevents.{:.0f}.{}steptare", UnixSeconds(), FileLead(run_id_));
}

void TensorBoard::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  const std::optional<TrackedPoint> point = points_.Next(snapshot, snapshot.finished);
  if (!point) return;
  if (file_.empty()) Begin();
  std::string values;
  for (const auto& [tag, value] : point->values)
    values += Delimited(1, Delimited(1, tag) + '\x15' + BytesOf(static_cast<float>(value)));
  const std::string bytes = (size_ == 0 ? EventRecord(Delimited(3, "brain.Event:2")) : "") +
                            EventRecord('\x10' + Varint(point->global_step) + Delimited(5, values));
  // After a failure the next point is written over what is torn.
  const Descriptor file(open(file_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (file.Number() >= 0) errno = ENOSPC;
  if (file.Number() < 0 ||
      pwrite(file.Number(), bytes.data(), bytes.size(), size_) != std::ssize(bytes))
    throw std::system_error(errno, std::generic_category(), "cannot write " + file_.string());
  size_ += std::ssize(bytes);
}

}  // namespace steptare::internal
