-- A private certificate authority, and servers that speak TLS with its certificates.
local support = require "support"

local certificates = {}
local Authority = {}
Authority.__index = Authority

local function create(path, subject, ...)
  support.spawn({
    "openssl", "req", "-x509", "-days", 2, "-subj", "/CN=" .. subject, "-nodes",
    "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
    "-keyout", path .. ".key", "-out", path .. ".crt", ...
  }):succeed()
  return { cert = path .. ".crt", key = path .. ".key" }
end

function certificates.new_authority()
  return setmetatable(create(support.temp_dir() .. "/ca", "test authority"), Authority)
end

-- `names` as in subjectAltName: "DNS:localhost,IP:127.0.0.1". Returns { cert, key }.
function Authority:issue(names)
  local path, purpose = support.temp_dir() .. "/leaf", "basicConstraints=CA:FALSE"
  local extensions = { "-addext", "subjectAltName=" .. names, "-addext", purpose }
  return create(path, "test", "-CA", self.cert, "-CAkey", self.key, unpack(extensions))
end

-- Arguments that make a server speak TLS too, and the port on which it will.
function Authority:server_args(identity, ...)
  local port = support.free_port()
  return {
    "--tls-port", port, "--tls-ca-cert-file", self.cert, "--tls-auth-clients", "no",
    "--tls-cert-file", identity.cert, "--tls-key-file", identity.key, ...
  }, port
end

return certificates
