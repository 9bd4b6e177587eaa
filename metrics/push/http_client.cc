#include "metrics/push/http_client.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "base/text/format.h"
#include "base/text/text.h"
#include "steptare/version.h"

namespace steptare::internal {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr std::size_t kShownReplyBytes = 300;

// OpenSSL tears itself down in an exit handler. That one would run before the handler that finishes
// an open run, and so before the last push.
void KeepOpenSslAtExit(void* library) {
  constexpr std::uint64_t kNoAtExit = 0x00080000;  // OPENSSL_INIT_NO_ATEXIT
  using Init = int (*)(std::uint64_t, const void*);
  if (const auto init = reinterpret_cast<Init>(dlsym(library, "OPENSSL_init_crypto"))) {
    init(kNoAtExit, nullptr);
  }
}

struct Curl {
  Curl() {
    if (!fault.empty()) return;
    KeepOpenSslAtExit(library);
    if (global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) fault = "libcurl could not start";
  }

  void* Open() {
    std::string why;
    for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
      if (void* opened = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return opened;
      if (const char* error = dlerror(); why.empty() && error != nullptr) why = error;
    }
    fault = "this needs libcurl (the package libcurl4 or libcurl): " + why;
    return nullptr;
  }

  void* Find(const char* name) {
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (!function && fault.empty()) fault = std::string("libcurl is too old: it lacks ") + name;
    return function;
  }

  std::string fault;
  void* library = Open();
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define STEPTARE_CURL(name) \
  decltype(&curl_##name) name = reinterpret_cast<decltype(&curl_##name)>(Find("curl_" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  STEPTARE_CURL(global_init);
  STEPTARE_CURL(easy_init);
  STEPTARE_CURL(easy_setopt);
  STEPTARE_CURL(easy_getinfo);
  STEPTARE_CURL(easy_strerror);
  STEPTARE_CURL(easy_cleanup);
  STEPTARE_CURL(multi_init);
  STEPTARE_CURL(multi_add_handle);
  STEPTARE_CURL(multi_perform);
  STEPTARE_CURL(multi_wait);
  STEPTARE_CURL(multi_info_read);
  STEPTARE_CURL(multi_cleanup);
  STEPTARE_CURL(slist_append);
  STEPTARE_CURL(slist_free_all);
};

// Never destroyed: the last push may come after the process's statics are gone.
const Curl& Library() {
  static const Curl* const curl = new Curl;
  return *curl;
}

struct Reply {
  std::array<char, kShownReplyBytes> start{};
  std::size_t size = 0;
  std::string* whole = nullptr;
  std::array<char, CURL_ERROR_SIZE> error{};
};

std::size_t KeepStart(char* data, std::size_t /*one*/, std::size_t size, void* to) {
  Reply& reply = *static_cast<Reply*>(to);
  const std::size_t kept = std::min(size, reply.start.size() - reply.size);
  std::copy_n(data, kept, reply.start.data() + reply.size);
  reply.size += kept;
  if (reply.whole != nullptr && reply.whole->append(data, size).size() > std::size_t{256} << 20)
    return 0;
  return size;
}

template <typename Handle, typename Free>
std::unique_ptr<Handle, Free> Owned(Handle* handle, Free free) {
  if (handle == nullptr) throw std::bad_alloc();
  return {handle, free};
}

void Configure(CURL* easy, const HttpRequest& request, curl_slist* headers, Reply& reply) {
  const auto set = [&](CURLoption option, auto value) {
    const CURLcode code = Library().easy_setopt(easy, option, value);
    if (code != CURLE_OK) throw std::runtime_error(Library().easy_strerror(code));
  };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_HTTPHEADER, headers);
  set(CURLOPT_USERAGENT, ("steptare/" + std::string(kVersion)).c_str());
  if (request.method != "GET") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.data());
  }
  if (!request.credentials.empty()) {
    // Apart, since libcurl would percent-decode the two together a second time.
    const std::size_t colon = request.credentials.find(':');
    set(CURLOPT_USERNAME, request.credentials.substr(0, colon).c_str());
    set(CURLOPT_PASSWORD, request.credentials.substr(colon + 1).c_str());
  }
  if (!request.ca_file.empty()) {
    set(CURLOPT_CAINFO, request.ca_file.c_str());
    Library().easy_setopt(easy, CURLOPT_CAPATH, nullptr);
  }
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS,
      static_cast<long>(std::chrono::ceil<std::chrono::milliseconds>(request.timeout).count()));
  set(CURLOPT_WRITEFUNCTION, &KeepStart);
  set(CURLOPT_WRITEDATA, &reply);
  set(CURLOPT_ERRORBUFFER, reply.error.data());
}

}  // namespace

void LoadHttpClient() { Library(); }

void Send(const HttpRequest& request) {
  const Curl& curl = Library();
  if (!curl.fault.empty()) throw std::runtime_error(curl.fault);
  Reply reply{.whole = request.reply};
  // An empty Expect saves a round trip for each body.
  const auto headers = Owned(curl.slist_append(nullptr, "Expect:"), curl.slist_free_all);
  curl.slist_append(headers.get(), ("Content-Type: " + request.content_type).c_str());
  // In this order: cleaning up the easy handle takes it out of the multi handle.
  const auto multi = Owned(curl.multi_init(), curl.multi_cleanup);
  const auto easy = Owned(curl.easy_init(), curl.easy_cleanup);
  Configure(easy.get(), request, headers.get(), reply);

  CURLMcode state = curl.multi_add_handle(multi.get(), easy.get());
  for (int running = 1; state == CURLM_OK;) {
    state = curl.multi_perform(multi.get(), &running);
    if (state != CURLM_OK || running == 0) break;
    if (request.give_up && request.give_up()) return;
    state = curl.multi_wait(multi.get(), nullptr, 0, kPollMilliseconds, nullptr);
  }
  int left = 0;
  const CURLMsg* done = curl.multi_info_read(multi.get(), &left);
  if (done == nullptr) throw std::runtime_error("libcurl's error " + std::to_string(state));
  if (const CURLcode code = done->data.result; code != CURLE_OK) {
    throw std::runtime_error(reply.error[0] != '\0' ? reply.error.data()
                                                    : curl.easy_strerror(code));
  }
  long status = 0;
  curl.easy_getinfo(easy.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) {
    std::string_view text(reply.start.data(), reply.size);
    while (text.ends_with('\n')) text.remove_suffix(1);
    curl_off_t seconds = 0;
    curl.easy_getinfo(easy.get(), CURLINFO_RETRY_AFTER, &seconds);
    throw HttpRefusal(Format("status {}: {}", status, Printable(text)), status,
                      std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, 3600)));
  }
}

}  // namespace steptare::internal
