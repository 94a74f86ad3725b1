-- Raises the token counter at KEYS[1] to ARGV[1]. A plain call, not a batch.
-- Commands: GET SET
if (redis.call("GET", KEYS[1]) or 0) + 0 < ARGV[1] + 0 then
  redis.call("SET", KEYS[1], ARGV[1])
end
