-- Every operation of the Redis store. A script runs alone, so each is atomic, and it blocks the
-- server, so each does a bounded amount of work.
-- ARGV: the format version, this consumer's name, 1 if a missing store may be created, the
-- operation, then its arguments. docs/spill-format.md describes the keys.

local meta, stream, bodies, attempts, requeued, retries, dead, errors, done,
  levels, priorities, ages, deaths, interrupted = unpack(KEYS)
local version, me, may_create, operation = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4]
local FIRST = 5
local GROUP = 'ringpool'
-- The consumer that holds entries which were given back.
local RELEASED = 'released'
local PAGE = 1024
local call = redis.call

local READS = { status = true, policy = true, state = true, dead_letters = true, list_pending = true }
-- These write nothing that format 1 lacks, so mending a store does not lock older hosts out.
local KEEPS_FORMAT = { requeue = true, remove_dead_letter = true }

-- Redis does not undo a script that fails half-way. So none writes unless it can finish.
local function denied_command()
  for _, command in ipairs({
    { 'HGET', meta, 'f' }, { 'HSET', meta, 'f', 0 }, { 'HSETNX', bodies, 'f', 0 },
    { 'HINCRBY', meta, 'f', 0 }, { 'HSTRLEN', bodies, 'f' }, { 'HDEL', bodies, 'f' },
    { 'SADD', requeued, 'm' }, { 'SREM', requeued, 'm' }, { 'SISMEMBER', requeued, 'm' },
    { 'ZADD', done, 0, 'm' }, { 'ZREM', done, 'm' }, { 'ZSCORE', done, 'm' },
    { 'ZRANGE', done, 0, 0 }, { 'ZCOUNT', done, 0, 0 }, { 'ZREMRANGEBYRANK', done, 0, 0 },
    { 'XADD', stream, '*', 'f', 0 }, { 'XDEL', stream, 0 }, { 'XACK', stream, GROUP, 0 },
    { 'XCLAIM', stream, GROUP, me, 0, 0 }, { 'XPENDING', stream, GROUP },
    { 'XREADGROUP', 'GROUP', GROUP, me, 'STREAMS', stream, '>' },
    { 'XGROUP', 'CREATE', stream, GROUP, 0 }, { 'XINFO', 'CONSUMERS', stream, GROUP },
  }) do
    if not redis.acl_check_cmd(unpack(command)) then
      return command[1]
    end
  end
end

-- The server's clock is the one that all hosts share.
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Checked on every call: the server may have come back empty, or a newer host may have taken over.
local found = tonumber(call('HGET', meta, 'version'))
if not found and not may_create then
  return redis.error_reply('NOSTORE missing')
elseif found and found > tonumber(version) then
  return redis.error_reply('NEWERFORMAT ' .. found)
end
local denied = not (found and READS[operation]) and denied_command()
if denied then
  return redis.error_reply('NOPERM this user may not run ' .. denied)
end
if not found then
  call('XGROUP', 'CREATE', stream, GROUP, 0, 'MKSTREAM')
  call('HSET', meta, 'version', version, 'bytes', 0)
elseif found < tonumber(version) and not READS[operation] and not KEEPS_FORMAT[operation] then
  -- Format 2 only adds keys, so this one write is the whole migration.
  call('HSET', meta, 'version', version)
end

local function stream_of(level)
  return tonumber(level) == 0 and stream or stream .. ':' .. level
end

-- The priorities that have a stream, highest first.
local function all_levels()
  local all = call('ZRANGE', levels, 0, -1, 'REV')
  all[#all + 1] = '0'
  return all
end

local function parts_of(id)
  local time, sequence = id:match('^(%d+)-(%d+)$')
  return tonumber(time), tonumber(sequence)
end

local function is_done(key)
  local expiry = call('ZSCORE', done, key)
  return expiry and tonumber(expiry) > now
end

local function attempts_of(key)
  return tonumber(call('HGET', attempts, key) or 0)
end

local function enqueue(level, key)
  call('XADD', stream_of(level), '*', 'key', key)
end

-- XACK alone would leave the entry in the stream for ever.
local function dequeue(level, id)
  if call('XACK', stream_of(level), GROUP, id) == 0 then
    return false
  end
  call('XDEL', stream_of(level), id)
  return true
end

local function release(level, id)
  call('XCLAIM', stream_of(level), GROUP, RELEASED, 0, id, 'JUSTID')
end

local function postpone(level, key, stored_at, wait)
  call('ZADD', retries, now + wait, key)
  -- Its next entry in the stream will have a later time.
  call('ZADD', ages, 'NX', stored_at, key)
  if tonumber(level) > 0 then
    call('HSET', priorities, key, level)
  end
end

local function make_dead(key, stored_at, failed, error)
  call('ZADD', dead, 0, key)
  call('HSET', attempts, key, failed)
  call('HSET', errors, key, error)
  call('HSET', deaths, key, string.format('%d %d', call('ZSCORE', ages, key) or stored_at, now))
  call('ZREM', ages, key)
end

local function delete(key)
  call('HINCRBY', meta, 'bytes', 0 - call('HSTRLEN', bodies, key))
  call('HDEL', bodies, key)
  call('HDEL', attempts, key)
  call('HDEL', errors, key)
  call('SREM', requeued, key)
  call('ZREM', ages, key)
end

local function take_dead(key)
  if call('ZREM', dead, key) == 0 then
    return false
  end
  call('HDEL', errors, key)
  call('HDEL', deaths, key)
  return true
end

local function forget_expired(most)
  local expired = math.min(call('ZCOUNT', done, '-inf', now), most)
  if expired > 0 then
    call('ZREMRANGEBYRANK', done, 0, expired - 1)
  end
end

local function consumers_of(level)
  local consumers = {}
  for n, fields in ipairs(call('XINFO', 'CONSUMERS', stream_of(level), GROUP)) do
    consumers[n] = {}
    for i = 1, #fields, 2 do
      consumers[n][fields[i]] = fields[i + 1]
    end
  end
  return consumers
end

local operations = {}

-- Also what upgrades a store as it is opened.
function operations.sweep()
  forget_expired(16 * PAGE)
end

-- Arguments: key, body, arrival, ... An arrival is empty for a ready record of priority 0, and
-- otherwise "priority state number error".
function operations.append()
  local added, bytes = {}, 0
  for i = FIRST + 2, #ARGV, 3 do
    local level = ARGV[i]:match('^[1-9]%d*')
    if level and not call('ZSCORE', levels, level) then
      call('XGROUP', 'CREATE', stream_of(level), GROUP, 0, 'MKSTREAM')
      call('ZADD', levels, level, level)
    end
  end
  for i = FIRST, #ARGV, 3 do
    local key, body = ARGV[i], ARGV[i + 1]
    local new = not is_done(key) and call('HSETNX', bodies, key, body) == 1
    if new then
      local level, state, number, error = ARGV[i + 2]:match('^(%d+) (%a+) (%d+) (.*)$')
      if state == 'after' then
        postpone(level, key, now, number)
      elseif state == 'dead' then
        make_dead(key, now, number, error)
      else
        enqueue(level or 0, key)
      end
      bytes = bytes + #body
    end
    added[#added + 1] = new and 1 or 0
  end
  call('HINCRBY', meta, 'bytes', bytes)
  return added
end

-- Up to `most` entries that were given back or whose host is silent, oldest first. It asks by
-- consumer, because XPENDING with IDLE walks every claim of every host.
local function unheld(level, most, lease)
  local entries = {}
  local function claims_of(name, count)
    return call('XPENDING', stream_of(level), GROUP, '-', '+', count, name)
  end
  for _, consumer in ipairs(consumers_of(level)) do
    local name, released = consumer.name, consumer.name == RELEASED
    if name ~= me and consumer.pending > 0 and (released or claims_of(name, 1)[1][3] >= lease) then
      for _, entry in ipairs(claims_of(name, most)) do
        local id, idle = entry[1], entry[3]
        if released or idle >= lease then
          local time, sequence = parts_of(id)
          -- Format 1 gave an entry back by making it look idle since 1970.
          local lapsed = not released and idle < now / 2
          entries[#entries + 1] = { id = id, time = time, sequence = sequence, lapsed = lapsed }
        end
      end
    end
  end
  table.sort(entries, function(a, b)
    return a.time < b.time or (a.time == b.time and a.sequence < b.sequence)
  end)
  return entries
end

-- Arguments: max, bytes, lease, how many of `max` go to retries if first attempts are waiting too.
function operations.claim()
  local max, bytes = tonumber(ARGV[FIRST]), tonumber(ARGV[FIRST + 1])
  local lease, share = tonumber(ARGV[FIRST + 2]), tonumber(ARGV[FIRST + 3])
  local deliveries = {}

  local function room()
    return bytes > 0 and max - #deliveries or 0
  end

  local function deliver(level, entry)
    local id, key = entry[1], entry[2][2]
    local body = call('HGET', bodies, key)
    if not body then
      -- Not ours, or damaged. An empty body does not decode, so it becomes a dead letter.
      body = ''
      call('HSET', bodies, key, body)
    end
    bytes = bytes - #body
    deliveries[#deliveries + 1] = {
      level, id, key, body, attempts_of(key),
      call('SISMEMBER', requeued, key), call('SISMEMBER', interrupted, key),
    }
  end

  local function take(level)
    for _, entry in ipairs(unheld(level, room(), lease)) do
      for _, claimed in ipairs(room() > 0 and call('XCLAIM', stream_of(level), GROUP, me, 0, entry.id) or {}) do
        if entry.lapsed then
          call('SADD', interrupted, claimed[2][2])
        end
        deliver(level, claimed)
      end
    end
    -- COUNT 0 would mean no limit.
    local reply = room() > 0
      and call('XREADGROUP', 'GROUP', GROUP, me, 'COUNT', room(), 'STREAMS', stream_of(level), '>')
    for _, entry in ipairs(reply and reply[1][2] or {}) do
      if room() > 0 then
        deliver(level, entry)
      else
        release(level, entry[1])
      end
    end
  end

  local function take_all()
    for _, level in ipairs(all_levels()) do
      if room() > 0 then
        take(level)
      end
    end
  end

  -- Moves retries that are due to the back of their streams, and says whether there were any.
  local function promote(most)
    local keys = most > 0 and call('ZRANGE', retries, '-inf', now, 'BYSCORE', 'LIMIT', 0, most) or {}
    for _, key in ipairs(keys) do
      enqueue(call('HGET', priorities, key) or 0, key)
      call('ZREM', retries, key)
      call('HDEL', priorities, key)
    end
    return #keys > 0
  end

  promote(share)
  take_all()
  if promote(room()) then
    take_all()
  end
  forget_expired(PAGE)
  return deliveries
end

-- Arguments: lease. Returns the priorities that have a stream.
function operations.drop_silent_hosts()
  local all = all_levels()
  for _, level in ipairs(all) do
    for _, consumer in ipairs(consumers_of(level)) do
      -- Deleting a consumer drops its pending entries, so it must have none.
      if consumer.name ~= me and consumer.pending == 0 and consumer.idle > tonumber(ARGV[FIRST]) then
        call('XGROUP', 'DELCONSUMER', stream_of(level), GROUP, consumer.name)
      end
    end
  end
  forget_expired(PAGE)
  return all
end

-- Arguments: priority, the lower bound as XPENDING spells it, count. Returns the ids it renewed.
function operations.renew()
  local name, ids = stream_of(ARGV[FIRST]), {}
  -- Only what is still ours: XCLAIM would take back an entry that another host has taken over.
  for i, entry in ipairs(call('XPENDING', name, GROUP, ARGV[FIRST + 1], '+', ARGV[FIRST + 2], me)) do
    ids[i] = entry[1]
    call('XCLAIM', name, GROUP, me, 0, entry[1], 'JUSTID')
  end
  return ids
end

-- Arguments: priority, id, key, outcome, attempts, milliseconds, error, ...
function operations.settle()
  for i = FIRST, #ARGV, 7 do
    local level, id, key, outcome, failed, wait, error = unpack(ARGV, i, i + 6)
    if outcome == 'done' then
      -- A success counts even if another host has taken the entry over. Nothing else does.
      if dequeue(level, id) then
        delete(key)
        call('SREM', interrupted, key)
        call('ZADD', done, now + wait, key)
      end
    elseif #call('XPENDING', stream_of(level), GROUP, id, id, 1, me) == 1 then
      if outcome == 'release' then
        release(level, id)
      elseif outcome == 'started' then
        call('HSET', attempts, key, failed)
      else
        local stored_at = parts_of(id)
        if outcome == 'dead' then
          make_dead(key, stored_at, failed, error)
        else
          postpone(level, key, stored_at, wait)
          call('HSET', attempts, key, failed)
          if error ~= '' then
            call('HSET', errors, key, error)
          end
        end
        call('SREM', interrupted, key)
        dequeue(level, id)
      end
    end
  end
  -- More than were just added, so that expired keys cannot pile up.
  forget_expired(#ARGV + 64)
end

function operations.state()
  local key = ARGV[FIRST]
  local state = call('ZSCORE', dead, key) and 'dead'
    or call('HEXISTS', bodies, key) == 1 and 'pending'
    or is_done(key) and 'done'
    or 'unknown'
  return { state, attempts_of(key), call('HGET', errors, key) or '' }
end

-- Returns pending, dead, bytes, and the age of the oldest pending record if one is known.
function operations.status()
  local oldest = tonumber(call('ZRANGE', ages, 0, 0, 'WITHSCORES')[2])
  for _, level in ipairs(all_levels()) do
    -- An ACL written for format 1 may deny XRANGE. The reply is then an error, with no first entry.
    local first = redis.pcall('XRANGE', stream_of(level), '-', '+', 'COUNT', 1)[1]
    if first then
      oldest = math.min(oldest or now, (parts_of(first[1])))
    end
  end
  local letters = call('ZCARD', dead)
  local age = oldest and math.max(now - oldest, 0) or false
  return { call('HLEN', bodies) - letters, letters, call('HGET', meta, 'bytes'), age }
end

-- The server's eviction policy, if this user may see it.
function operations.policy()
  local info = redis.pcall('INFO', 'memory')
  return type(info) == 'string' and info:match('maxmemory_policy:([%w-]+)') or ''
end

-- Arguments: the lower bound as ZRANGE spells it, limit, bytes of bodies (0 to leave them out).
function operations.dead_letters()
  local letters, bytes = {}, tonumber(ARGV[FIRST + 2])
  local with_bodies = bytes > 0
  for i, key in ipairs(call('ZRANGE', dead, ARGV[FIRST], '+', 'BYLEX', 'LIMIT', 0, ARGV[FIRST + 1])) do
    local body = with_bodies and call('HGET', bodies, key) or ''
    local stored_at, dead_at = (call('HGET', deaths, key) or ''):match('(%d+) (%d+)')
    letters[i] = { key, body, attempts_of(key), call('HGET', errors, key) or '', stored_at or false, dead_at or false }
    bytes = bytes - #body
    if with_bodies and bytes <= 0 then
      break
    end
  end
  return letters
end

-- Goes through the streams, highest first, and then through `retries`, where a rank is the id.
-- Arguments: the priority to start in (-1 for `retries`), the lower bound as XRANGE spells it or the
-- first rank, limit, bytes.
function operations.list_pending()
  local from, start = tonumber(ARGV[FIRST]), ARGV[FIRST + 1]
  local limit, bytes = tonumber(ARGV[FIRST + 2]), tonumber(ARGV[FIRST + 3])
  local rows = {}
  local function add(level, id, key, stored_at, due_at)
    if #rows < limit and bytes > 0 then
      local body = call('HGET', bodies, key) or ''
      bytes = bytes - #body
      rows[#rows + 1] = {
        level, id, key, body, attempts_of(key), call('HGET', errors, key),
        tonumber(call('ZSCORE', ages, key)) or stored_at, due_at,
      }
    end
  end
  for _, level in ipairs(all_levels()) do
    if tonumber(level) <= from and #rows < limit then
      local bound = tonumber(level) == from and start or '-'
      for _, entry in ipairs(call('XRANGE', stream_of(level), bound, '+', 'COUNT', limit - #rows)) do
        add(level, entry[1], entry[2][2], (parts_of(entry[1])), false)
      end
    end
  end
  local rank = from < 0 and tonumber(start) or 0
  local waiting = call('ZRANGE', retries, rank, rank + limit - 1, 'WITHSCORES')
  for i = 1, #waiting, 2 do
    local key = waiting[i]
    add(call('HGET', priorities, key) or 0, '0-' .. rank + (i - 1) / 2, key, false, tonumber(waiting[i + 1]))
  end
  return rows
end

function operations.requeue()
  local key = ARGV[FIRST]
  if not take_dead(key) then
    return 0
  end
  call('HDEL', attempts, key)
  call('SADD', requeued, key)
  enqueue(0, key)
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
