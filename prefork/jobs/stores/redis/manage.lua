-- What people and retention do to jobs, and how they look at them. Follows work.lua in one script.

local STATES = { 'queued', 'delayed', 'active', 'complete', 'failed', 'cancelled' }
local SCAN = 1000

-- Calls `change` for each job that is in one of the states, and counts those that it does not decline.
local function each(ids, states, change)
  local changed = 0
  states = set_of(states)
  for _, id in ipairs(ids) do
    local state, task, key, priority = unpack(call('HMGET', JOB .. id, 'state', 'task', 'unique', 'priority'))
    if not state then
      task, priority = order_of(id)
      state = task and 'queued'
    end
    if state and states[state] and change(id, state, task, key, priority) ~= false then changed = changed + 1 end
  end
  commit()
  return changed
end

function op.cancel(ids)
  return each(ids, { 'queued', 'delayed', 'active' }, function(id, state, task, key, priority)
    call('HDEL', JOB .. id, 'token')
    call('HSET', JOB .. id, 'state', 'cancelled', 'task', task, 'priority', priority, 'finished_at', stamp(now))
    free_key(task, key)
    move(id, task, state, 'cancelled', stamp(now))
  end)
end

function op.retry(ids, states)
  ring()
  return each(ids, states, function(id, state, task, key, priority)
    if key and FINISHED[state] and call('HSETNX', prefix .. 'unique:' .. task, key, id) == 0 then return false end
    call('HDEL', JOB .. id, 'attempts', 'run_at', 'worker', 'started_at', 'finished_at', 'progress', 'message',
      'error', 'traceback', 'result')
    call('HSET', JOB .. id, 'state', 'queued')
    move(id, task, state, 'queued', priority)
  end)
end

function op.remove(ids, states)
  return each(ids, states, function(id, state, task, key)
    call('DEL', JOB .. id, prefix .. 'log:' .. id)
    call('HDEL', ORDERS, id)
    if not FINISHED[state] then free_key(task, key) end
    move(id, task, state, false, false)
  end)
end

function op.tidy(keep_for, keep_at_most)
  local more = false
  for state in pairs(FINISHED) do
    local by_age = prefix .. 'time:' .. state
    local excess = math.max(call('ZCARD', by_age) - keep_at_most, call('ZCOUNT', by_age, '-inf', stamp(now - keep_for)))
    if excess > 0 then op.remove(call('ZRANGE', by_age, 0, math.min(excess, CHUNK) - 1), { state }) end
    more = more or excess > CHUNK
  end
  return promote() == 0 or more
end

function op.set_paused(task, paused)
  call(paused and 'SADD' or 'SREM', prefix .. 'paused', task)
  ring()
end

function op.get(ids)
  local records = {}
  for _, id in ipairs(ids) do records[#records + 1] = record(id) end
  return records
end

-- Also returns the bytes that it looked at.
local function matches(id, task, text)
  if not (task or text) then return true, 0 end
  local its_task, _, _, arguments = order_of(id)
  if task and its_task ~= task then return false, #arguments end
  if not text then return true, #arguments end
  for _, field in ipairs({ its_task, arguments, unpack(call('HMGET', JOB .. id, 'unique', 'error')) }) do
    if field and string.find(string.lower(field), text, 1, true) then return true, #arguments end
  end
  return false, #arguments
end

function op.scan(state, task, text, before, most)
  task, text = task ~= null and task, text ~= null and string.lower(text)
  local stretch, ids, sources = (task or text) and SCAN or most, {}, 0
  for _, name in ipairs(state == null and STATES or { state }) do
    local found = call('ZREVRANGEBYLEX', prefix .. 'state:' .. name, before == null and '+' or '(' .. before, '-',
      'LIMIT', 0, stretch)
    for _, id in ipairs(found) do ids[#ids + 1] = id end
    sources = sources + math.min(#found, 1)
  end
  if sources > 1 then table.sort(ids, function(a, b) return a > b end) end
  local records, bytes = {}, 0
  for n, id in ipairs(ids) do
    local match, size = matches(id, task, text)
    if match then records[#records + 1] = record(id) end
    bytes = bytes + size
    if #records == most or n == stretch or bytes > 4e6 then return { records, id } end
  end
  return { records, false }
end

function op.counts()
  local counts = {}
  for _, state in ipairs(STATES) do
    local rows = call('HGETALL', prefix .. 'count:' .. state)
    for n = 1, #rows, 2 do counts[#counts + 1] = { rows[n], state, tonumber(rows[n + 1]) } end
  end
  return counts
end

function op.throughput(seconds)
  local buckets = {}
  for hour = math.floor((now - seconds) / 3600), math.floor(now / 3600) do
    local rows = call('HGETALL', prefix .. 'rate:' .. hour)
    for n = 1, #rows, 2 do
      local time, state = string.match(rows[n], '(%d+):(%a+)')
      local jobs = tonumber(rows[n + 1])
      buckets[#buckets + 1] = { tonumber(time), state == 'complete' and jobs or 0, state == 'failed' and jobs or 0 }
    end
  end
  return { now, buckets }
end

function op.listen()
  call('HSET', prefix .. 'meta', 'listening', stamp(now + LISTENING))
  local last = call('XREVRANGE', prefix .. 'events', '+', '-', 'COUNT', 1)[1]
  return last and last[1] or '0-0'
end

-- ARGV[1] is an operation, and ARGV[2] its arguments as JSON.
local reply = op[ARGV[1]](unpack(cjson.decode(ARGV[2])))
commit()
return cjson.encode(reply or false)
