// The workers that a script starts through `multiprocessing`, whose logs make one job with its own.
#pragma once

#include "job/whole_job.h"
#include "python/binding/binding.h"

namespace steptare::python {

// What is kept of a run that starts workers.
struct Starter {
  internal::UnixTime start;
  bool is_a_worker_too;  // As rank 0 of its workers, it is counted by its log among theirs.
  std::string folder;    // Of their logs. Empty if it has started none.
  std::string id;

  Starter(const RunObject& self, const nb::bytes& workers, std::string own_id)
      : start(self.core.start),
        is_a_worker_too(self.is_worker),
        folder(workers.c_str()),
        id(std::move(own_id)) {}

  internal::Process Of(Snapshot own) const {
    if (is_a_worker_too) own.prefixes.resize(1);
    if (is_a_worker_too || own.identity.world_size == 1)
      return own.world = nullptr, internal::Process{start, own};
    return {start, internal::WholeJob(own)};
  }
};

// The run's last snapshot, with the world view of all that its workers have logged. Throws BadLog.
Snapshot WithWorkers(Snapshot own, const Starter& from, Duration wait);

}  // namespace steptare::python
