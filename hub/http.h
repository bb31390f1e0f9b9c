#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>

#include "engine/base/files/file.h"

namespace shardvox::hub {

enum HttpStatus : std::uint16_t {
  kNoAnswer = 0,  ///< or the transfer broke off
  kOk = 200,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kRequestTimeout = 408,
  kTooManyRequests = 429,
  kFirstServerError = 500,
};

struct HttpResponse {
  int64_t status = kNoAnswer;
  std::string error;
  /// The headers by their names in lower case. After redirects, each has the last value that was
  /// sent.
  std::map<std::string, std::string> headers;

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
  bool is_transient() const {
    return status == kNoAnswer || status == kRequestTimeout || status == kTooManyRequests ||
           status >= kFirstServerError;
  }
};

/// Neither the token nor the cookie follows a redirect to another host.
struct Credentials {
  std::string token;
  std::string cookie;
};

struct HttpRequest {
  std::string url;
  Credentials credentials;
  std::chrono::seconds patience;   ///< for a server that sends nothing
  std::function<void()> progress;  ///< called at least once a second
  /// Without a body, only the headers are asked for. The file gains what it lacks of the first
  /// `most` bytes.
  File* body = nullptr;
  int64_t most = INT64_MAX;
};

/// The usual proxy and CA variables apply.
HttpResponse send(const HttpRequest& request);

/// Paces the attempts at one request: for as long as the server asks, or else ever more slowly.
class Retries {
 public:
  /// `subject` is for the log.
  Retries(std::string subject) : subject_(std::move(subject)) {}

  /// Says how long it will wait, and waits. Returns false if another attempt is of no use.
  bool wait_after(const HttpResponse& response);
  void note_progress() { failures_ = 0; }

 private:
  std::string subject_;
  int failures_ = 0;
};

/// Escapes one segment of a URL's path.
std::string url_escape(const std::string& text);

}  // namespace shardvox::hub
