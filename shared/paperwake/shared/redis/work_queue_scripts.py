"""The Lua scripts of `WorkQueue`.

KEYS are the queued keys by due time, the leased keys by expiry, each lease's owner token, and the
attempt records. A key has an attempt record from a failure until its next success:

    limit     the size of the largest batch that may contain it
    failures  its consecutive failures in a batch of one
    error     the latest error
"""

# Leases use Redis's clock, which all workers share.
_PRELUDE = """
local queued, leased, owners, attempts = unpack(KEYS)
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local SPLIT_FACTOR = 16

local function get_record(key)
  local stored = redis.call('HGET', attempts, key)
  return stored and cjson.decode(stored) or {failures = 0}
end

local function record_failure(key, batch_size, message)
  local record = get_record(key)
  record.limit = math.ceil(batch_size / SPLIT_FACTOR)
  record.failures = record.failures + (batch_size == 1 and 1 or 0)
  record.error = message
  redis.call('HSET', attempts, key, cjson.encode(record))
end

-- A lease that expired while its worker was paused may have another owner now.
local function get_owned_keys(first_index)
  local owned = {}
  for index = first_index, #ARGV do
    if redis.call('HGET', owners, ARGV[index]) == ARGV[1] then owned[#owned + 1] = ARGV[index] end
  end
  return owned
end
"""

# Returns the leased batch, and the (key, error) pairs, also leased, that have no attempts left.
CLAIM_KEYS_SCRIPT = (
    _PRELUDE
    + """
local token, due_by, count, lease_seconds, max_attempts, crash_error = unpack(ARGV)
count = tonumber(count)
max_attempts = tonumber(max_attempts)

-- An expired lease that still has an owner was not released, so its worker died.
local crashed_batches = {}
for _, key in ipairs(redis.call('ZRANGE', leased, '-inf', now, 'BYSCORE')) do
  local owner = redis.call('HGET', owners, key)
  if owner and crash_error ~= '' then
    crashed_batches[owner] = crashed_batches[owner] or {}
    table.insert(crashed_batches[owner], key)
  end
  redis.call('ZADD', queued, 0, key)
  redis.call('ZREM', leased, key)
  redis.call('HDEL', owners, key)
end
for _, batch in pairs(crashed_batches) do
  for _, key in ipairs(batch) do record_failure(key, #batch, crash_error) end
end

-- Keys that failed repeatedly run one at a time, so that one crash is not charged to them all.
local ISOLATION_FAILURES = 2
local is_isolated_key_running = nil
local function must_wait(record)
  if record.failures < ISOLATION_FAILURES then return false end
  if is_isolated_key_running == nil then
    is_isolated_key_running = false
    for _, key in ipairs(redis.call('HKEYS', owners)) do
      if get_record(key).failures >= ISOLATION_FAILURES then is_isolated_key_running = true end
    end
  end
  return is_isolated_key_running
end

local function acquire_lease(key)
  redis.call('ZADD', leased, now + lease_seconds, key)
  redis.call('ZREM', queued, key)
  redis.call('HSET', owners, key, token)
end

-- The first available key sets the batch's limit, and only keys with that limit join it.
local MAX_WAITING_KEYS = 64
local window = count + redis.call('ZCARD', leased) + MAX_WAITING_KEYS
local claimed, exhausted, batch_limit = {}, {}, nil
for _, key in ipairs(redis.call('ZRANGE', queued, '-inf', due_by, 'BYSCORE', 'LIMIT', 0, window)) do
  if not redis.call('ZSCORE', leased, key) then
    local record = get_record(key)
    local limit = math.min(record.limit or count, count)
    if record.failures >= max_attempts then
      table.insert(exhausted, {key, record.error})
    elseif limit == (batch_limit or limit) and not must_wait(record) then
      batch_limit = limit
      table.insert(claimed, key)
      if #claimed >= limit then break end
    end
  end
end
for _, key in ipairs(claimed) do acquire_lease(key) end
for _, pair in ipairs(exhausted) do acquire_lease(pair[1]) end
return {claimed, exhausted}
"""
)

# ARGV: the token, the lease in seconds, 1 to reset the failure counts, and the keys.
RENEW_LEASES_SCRIPT = (
    _PRELUDE
    + """
for _, key in ipairs(get_owned_keys(4)) do
  redis.call('ZADD', leased, now + ARGV[2], key)
  if ARGV[3] == '1' and redis.call('HEXISTS', attempts, key) == 1 then
    local record = get_record(key)
    record.failures = 0
    redis.call('HSET', attempts, key, cjson.encode(record))
  end
end
"""
)

# ARGV: the token and the keys. A success clears a key's record even if its lease has expired.
COMPLETE_KEYS_SCRIPT = (
    _PRELUDE
    + """
for _, key in ipairs(get_owned_keys(2)) do
  redis.call('ZREM', leased, key)
  redis.call('HDEL', owners, key)
end
if redis.call('EXISTS', attempts) == 1 then
  for index = 2, #ARGV do redis.call('HDEL', attempts, ARGV[index]) end
end
"""
)

# ARGV: the token, the maximum attempts, and a key that is now a dead letter. If it is enqueued
# again it gets one attempt, in a batch of one, so that it cannot fail another batch.
RETIRE_KEY_SCRIPT = (
    _PRELUDE
    + """
for _, key in ipairs(get_owned_keys(3)) do
  local record = get_record(key)
  record.failures = ARGV[2] - 1
  redis.call('HSET', attempts, key, cjson.encode(record))
  redis.call('ZREM', leased, key)
  redis.call('HDEL', owners, key)
end
"""
)

# ARGV: the token, the error (empty for no failure), the retry delay in seconds, and the keys.
# They stay leased without an owner during the delay, so enqueuing them again cannot shorten it.
RELEASE_LEASES_SCRIPT = (
    _PRELUDE
    + """
local batch_size = #ARGV - 3
for _, key in ipairs(get_owned_keys(4)) do
  if ARGV[2] ~= '' then record_failure(key, batch_size, ARGV[2]) end
  redis.call('ZADD', leased, now + ARGV[3], key)
  redis.call('HDEL', owners, key)
end
"""
)
