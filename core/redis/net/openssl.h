/* OpenSSL, opened at the first TLS URL: linking it would slow the start of every `leasedog run`. */
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "leasedog.h"

#define OPENSSL_SONAME "libssl.so.3"

// clang-format off
#define OPENSSL_FUNCTIONS(X) \
  X(BIO_clear_flags) X(BIO_get_data) X(BIO_meth_free) X(BIO_meth_new) X(BIO_meth_set_ctrl) \
  X(BIO_meth_set_read) X(BIO_meth_set_write) X(BIO_new) X(BIO_set_data) X(BIO_set_flags) \
  X(ERR_clear_error) X(ERR_get_error) X(ERR_peek_error) X(ERR_reason_error_string) \
  X(OPENSSL_init_ssl) X(SSL_CTX_ctrl) X(SSL_CTX_free) X(SSL_CTX_load_verify_dir) \
  X(SSL_CTX_load_verify_file) X(SSL_CTX_new) X(SSL_CTX_set_default_passwd_cb) \
  X(SSL_CTX_set_default_verify_paths) X(SSL_CTX_set_options) X(SSL_CTX_set_verify) \
  X(SSL_check_private_key) X(SSL_ctrl) X(SSL_free) X(SSL_get0_param) X(SSL_get_error) \
  X(SSL_get_ex_data) X(SSL_get_ex_data_X509_STORE_CTX_idx) X(SSL_get_verify_result) \
  X(SSL_is_init_finished) X(SSL_new) X(SSL_read) X(SSL_set1_host) X(SSL_set_bio) \
  X(SSL_set_connect_state) X(SSL_set_ex_data) X(SSL_set_hostflags) X(SSL_shutdown) \
  X(SSL_use_PrivateKey_file) X(SSL_use_certificate_chain_file) X(SSL_write) X(TLS_client_method) \
  X(X509_STORE_CTX_get0_cert) X(X509_STORE_CTX_get_error) X(X509_STORE_CTX_get_ex_data) \
  X(X509_STORE_CTX_set_error) X(X509_VERIFY_PARAM_set1_ip_asc) X(X509_check_host) \
  X(X509_verify_cert_error_string)
// clang-format on

/* OpenSSL's macros work as members too, since each expands to a call of one of these. */
extern struct openssl_functions {
#define DECLARE(name) __typeof__(name) *(name);
  OPENSSL_FUNCTIONS(DECLARE)
#undef DECLARE
} openssl;

/* Any thread. Fills `openssl` the first time. */
leasedog_outcome openssl_load(void);
