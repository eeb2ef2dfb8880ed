#include "coordinator/monitor/certificate.h"

#include <utility>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "sluice/error.h"

namespace sluice::monitor {
namespace {

namespace ssl = boost::asio::ssl;

[[noreturn]] void refuse(std::string_view setting, std::string_view why) {
  ERR_clear_error();
  throw Error(Errc::invalid_argument, fmt::format("{}: {}", setting, why));
}

std::string read_pem(std::string_view setting, const std::string& path) try {
  return read_text_file(path);
} catch (const Error& error) {
  refuse(setting, error.what());
}

void use_key(ssl::context& context, const std::string& path) {
  const std::string pem = read_pem("http_key_file", path);
  // Without a callback, OpenSSL would ask for a passphrase on the terminal.
  context.set_password_callback([](std::size_t, ssl::context::password_purpose) { return ""; });
  try {
    context.use_private_key(boost::asio::buffer(pem), ssl::context::pem);
  } catch (const boost::system::system_error&) {
    refuse("http_key_file",
           path + (pem.find("ENCRYPTED") != std::string::npos
                       ? " is encrypted; write it without a passphrase, with `openssl pkey`"
                       : " holds no private key in PEM format"));
  }
}

void use_chain(ssl::context& context, const std::string& path) {
  const std::string pem = read_pem("http_cert_file", path);
  try {
    context.use_certificate_chain(boost::asio::buffer(pem));
  } catch (const boost::system::system_error& error) {
    refuse("http_cert_file", fmt::format("{} holds no usable certificate in PEM format: {}", path,
                                         error.code().message()));
  }
}

std::shared_ptr<ssl::context> load_context(const std::string& cert_file,
                                           const std::string& key_file) {
  if (key_file.empty()) refuse("http_cert_file", "it needs http_key_file");
  if (cert_file.empty()) refuse("http_key_file", "it needs http_cert_file");
  auto context = std::make_shared<ssl::context>(ssl::context::tls_server);
  context->set_options(ssl::context::no_tlsv1 | ssl::context::no_tlsv1_1);
  SSL_CTX_set_session_cache_mode(context->native_handle(), SSL_SESS_CACHE_OFF);
  // With the key first, OpenSSL leaves every kind of mismatch to the check below.
  use_key(*context, key_file);
  use_chain(*context, cert_file);
  if (SSL_CTX_check_private_key(context->native_handle()) != 1) {
    refuse("http_key_file",
           fmt::format("{} is not the key of the first certificate in {}", key_file, cert_file));
  }
  return context;
}

}  // namespace

Certificate::Certificate(std::string cert_file, std::string key_file, Logger log)
    : cert_file_(std::move(cert_file)),
      key_file_(std::move(key_file)),
      log_(std::move(log)),
      versions_read_(versions_on_disk()),
      context_(load_context(cert_file_, key_file_)) {}

std::shared_ptr<ssl::context> Certificate::context() {
  const auto versions = versions_on_disk();
  if (std::exchange(versions_read_, versions) == versions) return context_;
  try {
    context_ = load_context(cert_file_, key_file_);
    log_(LogLevel::info, "the page now uses the new certificate in {}", cert_file_);
  } catch (const Error& error) {
    log_(LogLevel::warning, "the page keeps its earlier certificate: {}", error.what());
  }
  return context_;
}

std::array<Certificate::FileVersion, 2> Certificate::versions_on_disk() const {
  const auto version_of = [](const std::string& path) -> FileVersion {
    struct stat status{};
    // A pipe can be read only once, so it never counts as changed.
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
    return {static_cast<std::int64_t>(status.st_ino), status.st_ctim.tv_sec,
            status.st_ctim.tv_nsec};
  };
  return {version_of(cert_file_), version_of(key_file_)};
}

}  // namespace sluice::monitor
