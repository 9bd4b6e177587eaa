// The same for the other sources, for the lint and the sanitizers. GCC's build has none, and so
// shows an include that is missing.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>
#if __has_include(<gmock/gmock.h>)
#include <gmock/gmock.h>
#endif
