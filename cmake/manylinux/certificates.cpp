// libcurl knows one place for the system's certificates, chosen when it was built, and the wheel's
// copy runs on every distribution. The linker's --wrap sends Sluice's calls here, so that each
// handle starts with this system's file. An option that is set later still replaces it.

#include <array>

#include <curl/curl.h>
#include <unistd.h>

namespace {

constexpr std::array kBundles{
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Red Hat, Fedora, Amazon Linux
    "/etc/ssl/ca-bundle.pem",                             // SUSE
};

void trust_system_certificates(CURL* curl) {
  // With none installed, libcurl's error names the first.
  const char* found = kBundles.front();
  for (const char* bundle : kBundles) {
    if (::access(bundle, R_OK) == 0) {
      found = bundle;
      break;
    }
  }
  curl_easy_setopt(curl, CURLOPT_CAINFO, found);
}

}  // namespace

// NOLINTBEGIN(*reserved-identifier, cert-dcl*, readability-identifier-naming)
extern "C" {

CURL* __real_curl_easy_init();
void __real_curl_easy_reset(CURL* curl);

CURL* __wrap_curl_easy_init() {
  CURL* const curl = __real_curl_easy_init();
  if (curl != nullptr) trust_system_certificates(curl);
  return curl;
}

void __wrap_curl_easy_reset(CURL* curl) {
  __real_curl_easy_reset(curl);
  trust_system_certificates(curl);
}
}
// NOLINTEND(*reserved-identifier, cert-dcl*, readability-identifier-naming)
