#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include <boost/asio/ssl/context.hpp>

#include "base/logger.h"

namespace sluice::monitor {

// The certificate chain and private key for HTTPS, from two PEM files. Not thread-safe.
class Certificate {
 public:
  // Throws Errc::invalid_argument, with the file and the cause, if they cannot be used.
  Certificate(std::string cert_file, std::string key_file, Logger log);

  // Returns the context for a new connection. Files that have changed are read again, so a renewal
  // needs no restart. While they cannot be used, the earlier certificate stays.
  [[nodiscard]] std::shared_ptr<boost::asio::ssl::context> context();

 private:
  // A file's inode, and the time of its last change.
  using FileVersion = std::array<std::int64_t, 3>;

  [[nodiscard]] std::array<FileVersion, 2> versions_on_disk() const;

  std::string cert_file_;
  std::string key_file_;
  Logger log_;
  std::array<FileVersion, 2> versions_read_;
  std::shared_ptr<boost::asio::ssl::context> context_;
};

}  // namespace sluice::monitor
