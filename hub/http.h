#pragma once

#include <functional>
#include <map>
#include <string>

#include "engine/base/file.h"

namespace shardvox::hub {

struct HttpResponse {
  int64_t status = 0;  ///< 0 if no answer came, or the transfer broke off
  std::string error;
  /// In lower case. After redirects, each has the last value that was sent.
  std::map<std::string, std::string> headers;

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

/// Asks for the headers alone or, given a file, appends what it lacks of the body's first `most`
/// bytes. The usual proxy and CA variables apply, and `token` does not follow a redirect to another
/// host. `progress` is called at least once a second.
HttpResponse http_request(const std::string& url, const std::string& token, File* body,
                          const std::function<void()>& progress, int64_t most = INT64_MAX);

/// For one segment of a URL's path.
std::string url_escape(const std::string& text);

}  // namespace shardvox::hub
