-- Every operation of the Redis store. A script runs alone, so each is atomic.
-- ARGV: the format version, this consumer's name, the operation, then its arguments.
-- docs/spill.md describes the keys.

local meta, stream, bodies, attempts, requeued, retries, dead, errors, done = unpack(KEYS)
local version, me, operation = ARGV[1], ARGV[2], ARGV[3]
local FIRST = 4
local GROUP = 'ringpool'
local call = redis.call

-- The server's clock is the one that all hosts share.
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Checked on every call: the server may have come back empty, or a newer host may have taken over.
local found = call('HGET', meta, 'version')
if not found then
  call('XGROUP', 'CREATE', stream, GROUP, 0, 'MKSTREAM')
  call('HSET', meta, 'version', version, 'bytes', 0)
elseif tonumber(found) > tonumber(version) then
  return redis.error_reply('NEWERFORMAT ' .. found)
end

local function is_done(key)
  local expiry = call('ZSCORE', done, key)
  return expiry and tonumber(expiry) > now
end

local function attempts_of(key)
  return tonumber(call('HGET', attempts, key) or 0)
end

local function enqueue(key)
  call('XADD', stream, '*', 'key', key)
end

-- XACK alone would leave the entry in the stream for ever.
local function dequeue(id)
  if call('XACK', stream, GROUP, id) == 0 then
    return false
  end
  call('XDEL', stream, id)
  return true
end

-- Makes an entry look long idle, so that the next claim by any host takes it.
local function release(id)
  call('XCLAIM', stream, GROUP, me, 0, id, 'TIME', 1, 'JUSTID')
end

local function delete(key)
  call('HINCRBY', meta, 'bytes', 0 - call('HSTRLEN', bodies, key))
  call('HDEL', bodies, key)
  call('HDEL', attempts, key)
  call('SREM', requeued, key)
end

local function take_dead(key)
  call('HDEL', errors, key)
  return call('ZREM', dead, key) == 1
end

local operations = {}

-- Arguments: key, body, ...
function operations.append()
  local added, bytes = {}, 0
  for i = FIRST, #ARGV, 2 do
    local key, body = ARGV[i], ARGV[i + 1]
    local new = not is_done(key) and call('HSETNX', bodies, key, body) == 1
    if new then
      enqueue(key)
      bytes = bytes + #body
    end
    added[#added + 1] = new and 1 or 0
  end
  call('HINCRBY', meta, 'bytes', bytes)
  return added
end

-- Arguments: max (above 0, because COUNT 0 means no limit), lease.
function operations.claim()
  local max, lease = tonumber(ARGV[FIRST]), ARGV[FIRST + 1]
  for _, key in ipairs(call('ZRANGE', retries, '-inf', now, 'BYSCORE', 'LIMIT', 0, max)) do
    call('ZREM', retries, key)
    enqueue(key)
  end

  local deliveries = {}
  local function deliver(entries)
    for _, entry in ipairs(entries) do
      local id, key = entry[1], entry[2][2]
      local body = call('HGET', bodies, key)
      if not body then
        -- Not ours, or damaged. An empty body does not decode, so it becomes a dead letter.
        body = ''
        call('HSET', bodies, key, body)
      end
      deliveries[#deliveries + 1] = { id, key, body, attempts_of(key), call('SISMEMBER', requeued, key) }
    end
  end

  -- Unlike XAUTOCLAIM, this looks at the whole pending list, so the oldest always come first.
  for _, idle in ipairs(call('XPENDING', stream, GROUP, 'IDLE', lease, '-', '+', max)) do
    deliver(call('XCLAIM', stream, GROUP, me, 0, idle[1]))
  end
  if #deliveries < max then
    local reply = call('XREADGROUP', 'GROUP', GROUP, me, 'COUNT', max - #deliveries, 'STREAMS', stream, '>')
    deliver(reply and reply[1][2] or {})
  end
  return deliveries
end

-- Arguments: lease, then the ids that this consumer knows it holds.
function operations.renew()
  local lease, held = tonumber(ARGV[FIRST]), {}
  for i = FIRST + 1, #ARGV do
    held[ARGV[i]] = true
  end
  -- Only what is still ours: XCLAIM would take back an entry that another host has taken over.
  for _, entry in ipairs(call('XPENDING', stream, GROUP, '-', '+', 2 ^ 31, me)) do
    if held[entry[1]] then
      call('XCLAIM', stream, GROUP, me, 0, entry[1], 'JUSTID')
    else
      -- The reply that carried it was lost.
      release(entry[1])
    end
  end
  for _, fields in ipairs(call('XINFO', 'CONSUMERS', stream, GROUP)) do
    local consumer = {}
    for i = 1, #fields, 2 do
      consumer[fields[i]] = fields[i + 1]
    end
    -- Deleting a consumer drops its pending entries, so it must have none.
    if consumer.name ~= me and consumer.pending == 0 and consumer.idle > lease then
      call('XGROUP', 'DELCONSUMER', stream, GROUP, consumer.name)
    end
  end
end

-- Arguments: id, key, outcome, attempts, milliseconds or error, ...
function operations.settle()
  for i = FIRST, #ARGV, 5 do
    local id, key, outcome, failed, detail = unpack(ARGV, i, i + 4)
    if outcome == 'done' then
      -- A success counts even if another host has taken the entry over. Nothing else does.
      if dequeue(id) then
        delete(key)
        call('ZADD', done, now + detail, key)
      end
    elseif #call('XPENDING', stream, GROUP, id, id, 1, me) == 1 then
      if outcome == 'release' then
        release(id)
      else
        dequeue(id)
        call('HSET', attempts, key, failed)
        if outcome == 'retry' then
          call('ZADD', retries, now + detail, key)
        else
          call('ZADD', dead, 0, key)
          call('HSET', errors, key, detail)
        end
      end
    end
  end
  -- More than were just added, but never so many that the server stalls.
  local expired = math.min(call('ZCOUNT', done, '-inf', now), #ARGV + 64)
  if expired > 0 then
    call('ZREMRANGEBYRANK', done, 0, expired - 1)
  end
end

function operations.state()
  local key = ARGV[FIRST]
  local last_error = call('HGET', errors, key)
  local state = last_error and 'dead'
    or call('HEXISTS', bodies, key) == 1 and 'pending'
    or is_done(key) and 'done'
    or 'unknown'
  return { state, attempts_of(key), last_error or '' }
end

function operations.usage()
  local letters = call('ZCARD', dead)
  return { call('HLEN', bodies) - letters, letters, call('HGET', meta, 'bytes') }
end

-- Arguments: the lower bound as ZRANGE spells it, limit.
function operations.dead_letters()
  local letters = {}
  for i, key in ipairs(call('ZRANGE', dead, ARGV[FIRST], '+', 'BYLEX', 'LIMIT', 0, ARGV[FIRST + 1])) do
    letters[i] = { key, attempts_of(key), call('HGET', errors, key) }
  end
  return letters
end

function operations.requeue()
  local key = ARGV[FIRST]
  if not take_dead(key) then
    return 0
  end
  call('HDEL', attempts, key)
  call('SADD', requeued, key)
  enqueue(key)
  return 1
end

function operations.remove_dead_letter()
  local key = ARGV[FIRST]
  if not take_dead(key) then
    return 0
  end
  delete(key)
  return 1
end

return operations[operation]()
