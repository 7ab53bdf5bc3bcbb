-- Every operation of the Redis store. A script runs alone, so each is atomic, and it blocks the
-- server, so each does a bounded amount of work.
-- ARGV: the format version, this consumer's name, 1 if a missing store may be created, the store's
-- `born` and `appends` as this host last saw them, the operation, then its arguments. The reply has
-- those two numbers and then the result. docs/spill-format.md describes the keys.

local meta, stream, bodies, attempts, requeued, retries, dead, errors, done,
  levels, priorities, ages, deaths, interrupted = unpack(KEYS)
local version, me, may_create, operation = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[6]
local seen_born, seen_appends = tonumber(ARGV[4]), tonumber(ARGV[5])
local FIRST = 7
local GROUP = 'ringpool'
-- The consumer that holds entries which were given back.
local RELEASED = 'released'
local PAGE = 1024
local call = redis.call

local READS = { status = true, state = true, dead_letters = true, list_pending = true }
-- These write nothing that an older format misreads, so mending a store does not lock older hosts out.
local KEEPS_FORMAT = { requeue = true, remove = true, bury = true }

-- Redis does not undo a script that fails half-way. So none writes unless it can finish.
local function denied_command()
  for _, command in ipairs({
    { 'HGET', meta, 'f' }, { 'HSET', meta, 'f', 0 }, { 'HSETNX', bodies, 'f', 0 },
    { 'HINCRBY', meta, 'f', 0 }, { 'HSTRLEN', bodies, 'f' }, { 'HDEL', bodies, 'f' },
    { 'SADD', requeued, 'm' }, { 'SREM', requeued, 'm' }, { 'SISMEMBER', requeued, 'm' },
    { 'ZADD', done, 0, 'm' }, { 'ZREM', done, 'm' }, { 'ZSCORE', done, 'm' },
    { 'ZRANGE', done, 0, 0 }, { 'ZCOUNT', done, 0, 0 }, { 'ZREMRANGEBYRANK', done, 0, 0 },
    { 'XADD', stream, '*', 'f', 0 }, { 'XDEL', stream, 0 }, { 'XACK', stream, GROUP, 0 },
    { 'XRANGE', stream, '-', '+' },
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
-- A store that an older format created has no time of birth.
local born = found and (tonumber(call('HGET', meta, 'born')) or 1) or 0
local appends = tonumber(call('HGET', meta, 'appends')) or 0
if seen_born > 0 and (born ~= seen_born or appends < seen_appends) then
  return redis.error_reply('VANISHED records')
elseif not found and not may_create then
  return redis.error_reply('NOSTORE missing')
elseif found and found > tonumber(version) then
  return redis.error_reply('NEWERFORMAT ' .. found)
end
local denied = not READS[operation] and denied_command()
if denied then
  return redis.error_reply('NOPERM this user may not run ' .. denied)
end
if READS[operation] then
  -- These run on a replica too, and find a missing store empty.
elseif not found then
  born = now
  call('XGROUP', 'CREATE', stream, GROUP, 0, 'MKSTREAM')
  call('HSET', meta, 'version', version, 'bytes', 0, 'born', born)
elseif found < tonumber(version) and not KEEPS_FORMAT[operation] then
  -- Each format only adds to the last, so this one write is the whole migration.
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
  return call('XADD', stream_of(level), '*', 'key', key)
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
  appends = call('HINCRBY', meta, 'appends', 1)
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

-- A claim's records, up to a count and a size.
local deliveries, max, bytes = {}, 0, 0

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
  local stored_at = tonumber(call('ZSCORE', ages, key)) or parts_of(id)
  deliveries[#deliveries + 1] = {
    level, id, key, body, attempts_of(key),
    call('SISMEMBER', requeued, key), call('SISMEMBER', interrupted, key), math.max(now - stored_at, 0),
  }
end

-- Claims the first entries of a stream that nobody holds. `before` gets the time of each new one first.
local function take(level, lease, before)
  for _, entry in ipairs(room() > 0 and unheld(level, room(), lease) or {}) do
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
    if before then
      before((parts_of(entry[1])))
    end
    if room() > 0 then
      deliver(level, entry)
    else
      release(level, entry[1])
    end
  end
end

-- Moves a key from `retries` to the back of its stream, and returns the entry's id.
local function end_wait(key)
  local id = enqueue(call('HGET', priorities, key) or 0, key)
  call('ZREM', retries, key)
  call('HDEL', priorities, key)
  return id
end

-- Arguments: max, bytes, lease, the lowest priority.
function operations.seize()
  max, bytes = tonumber(ARGV[FIRST]), tonumber(ARGV[FIRST + 1])
  local lease, lowest = tonumber(ARGV[FIRST + 2]), tonumber(ARGV[FIRST + 3])
  local all = all_levels()
  for n = #all, 1, -1 do
    local level = all[n]
    if tonumber(level) >= lowest and #deliveries == 0 then
      local waiting, at = {}, 1
      -- A key that format 1 postponed has no age.
      for _, set in ipairs({ ages, retries }) do
        for _, key in ipairs(call('ZRANGE', set, 0, 4 * PAGE)) do
          if call('ZSCORE', retries, key) and (call('HGET', priorities, key) or '0') == level then
            waiting[#waiting + 1] = key
          end
        end
      end
      local function take_waiting(until_time)
        while waiting[at] and room() > 0 and (tonumber(call('ZSCORE', ages, waiting[at])) or 0) <= until_time do
          if call('ZSCORE', retries, waiting[at]) then
            deliver(level, call('XCLAIM', stream_of(level), GROUP, me, 0, end_wait(waiting[at]), 'FORCE')[1])
          end
          at = at + 1
        end
      end
      take(level, lease, take_waiting)
      take_waiting(math.huge)
    end
  end
  return deliveries
end

-- Arguments: max, bytes, lease, how many of `max` go to retries if first attempts are waiting too.
function operations.claim()
  max, bytes = tonumber(ARGV[FIRST]), tonumber(ARGV[FIRST + 1])
  local lease, share = tonumber(ARGV[FIRST + 2]), tonumber(ARGV[FIRST + 3])

  local function take_all()
    for _, level in ipairs(all_levels()) do
      take(level, lease)
    end
  end

  -- Moves retries that are due to the back of their streams, and says whether there were any.
  local function promote(most)
    local keys = most > 0 and call('ZRANGE', retries, '-inf', now, 'BYSCORE', 'LIMIT', 0, most) or {}
    for _, key in ipairs(keys) do
      end_wait(key)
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
    if level ~= '0' and not call('ZSCORE', levels, level) then
      -- The server has lost the entry, and its stream with it.
    elseif outcome == 'done' then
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
    local first = call('XRANGE', stream_of(level), '-', '+', 'COUNT', 1)[1]
    if first then
      oldest = math.min(oldest or now, (parts_of(first[1])))
    end
  end
  local letters = call('ZCARD', dead)
  local age = oldest and math.max(now - oldest, 0) or false
  return { call('HLEN', bodies) - letters, letters, call('HGET', meta, 'bytes') or 0, age }
end

-- Arguments: the lower bound as ZRANGE spells it, limit, bytes of bodies.
function operations.dead_letters()
  local letters, bytes = {}, tonumber(ARGV[FIRST + 2])
  for i, key in ipairs(call('ZRANGE', dead, ARGV[FIRST], '+', 'BYLEX', 'LIMIT', 0, ARGV[FIRST + 1])) do
    local body = call('HGET', bodies, key) or ''
    local stored_at, dead_at = (call('HGET', deaths, key) or ''):match('(%d+) (%d+)')
    letters[i] = { key, body, attempts_of(key), call('HGET', errors, key) or '', stored_at or false, dead_at or false }
    bytes = bytes - #body
    if bytes <= 0 then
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

-- Calls `mend` for each dead letter that the arguments name, and says which there were.
local function each_letter(mend)
  local found = {}
  for i = FIRST, #ARGV do
    found[#found + 1] = take_dead(ARGV[i]) and 1 or 0
    if found[#found] == 1 then
      mend(ARGV[i])
    end
  end
  return found
end

function operations.requeue()
  return each_letter(function(key)
    call('HDEL', attempts, key)
    call('SADD', requeued, key)
    enqueue(0, key)
  end)
end

function operations.remove()
  return each_letter(delete)
end

-- Nothing leads from a key to its entry, so this looks through a page of one stream.
-- Arguments: key, error, the highest priority to look in, the lower bound there as XRANGE spells it.
-- Returns whether it buried the key, and the last two arguments of the next call if one is needed.
function operations.bury()
  local key, error, from, start = unpack(ARGV, FIRST, FIRST + 3)
  local function bury(stored_at)
    make_dead(key, stored_at, attempts_of(key), error)
    call('SREM', interrupted, key)
    call('HDEL', priorities, key)
    return { 1, false }
  end
  if call('ZREM', retries, key) == 1 then
    return bury(now)
  elseif call('ZSCORE', dead, key) or call('HEXISTS', bodies, key) == 0 then
    return { 0, false }
  end
  for _, level in ipairs(all_levels()) do
    if tonumber(level) <= tonumber(from) then
      local entries = call('XRANGE', stream_of(level), level == from and start or '-', '+', 'COUNT', PAGE)
      for _, entry in ipairs(entries) do
        if entry[2][2] == key then
          call('XACK', stream_of(level), GROUP, entry[1])
          call('XDEL', stream_of(level), entry[1])
          return bury((parts_of(entry[1])))
        end
      end
      if #entries == PAGE then
        return { 0, { level, '(' .. entries[PAGE][1] } }
      end
    end
  end
  return { 0, false }
end

local result = operations[operation]()
return { born, appends, result or false }
