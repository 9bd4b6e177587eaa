// A store that is served at the other end of a socket. This is how Python's torch.distributed
// serves ours without any thread of ours taking the GIL: see python/steptare/_process/ranks.py.
//
// A message is a list of strings: its length in bytes, then each string's length and bytes. Lengths
// are native 32-bit numbers. The requests are `set KEY VALUE` and `get KEY...`, and the answers
// `ok VALUE...`, `not_ready WHY` and `error WHY`.
#pragma once

#include <memory>

#include "steptare/clock.h"
#include "steptare/store.h"

namespace steptare {

// Owns the descriptor. A call fails if the other end is silent for `timeout`.
std::shared_ptr<Store> SocketStore(int descriptor, Duration timeout = std::chrono::seconds(15));

}  // namespace steptare
