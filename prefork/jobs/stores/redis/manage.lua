-- What people and retention do to jobs, and how they look at them. This ends the script.

local STATES = { 'queued', 'delayed', 'active', 'complete', 'failed', 'cancelled' }
local SCAN = 1000

-- Each returns false if it passes over the job.
local actions = {}

function actions.cancel(job) abort(job, 'cancelled') end

function actions.remove(job)
  call('DEL', JOB .. job.id, prefix .. 'log:' .. job.id, prefix .. 'runs:' .. job.id)
  call('HDEL', ORDERS, job.id)
  finish(job, 'removed')
end

function actions.retry(job)
  local id, hash = job.id, JOB .. job.id
  if job.state == 'delayed' and call('HEXISTS', hash, 'run_at') == 0 then return false end
  if job.unique and FINISHED[job.state] and call('HSETNX', prefix .. 'unique:' .. job.task, job.unique, id) == 0 then
    return false
  end
  call('HDEL', hash, 'attempts', 'run_at', 'not_before', 'worker', 'started_at', 'finished_at', 'progress', 'message',
    'error', 'traceback', 'result', 'expires_at')
  call('ZREM', prefix .. 'expiry', id)
  job.expires_at = false
  local state = job.awaits and 'delayed' or 'queued'
  call('HSET', hash, 'state', state, 'retried_at', NOW)
  move(job, state, job.awaits and NEVER or job.priority)
  ring()
end

-- A job that is run again has to complete again, and waits for failed jobs to be retried too.
local function rejoin(jobs)
  for _, job in ipairs(jobs) do
    for _, later in ipairs(job.awaited and call('SMEMBERS', prefix .. 'later:' .. job.id) or {}) do
      call('SADD', prefix .. 'unmet:' .. later, job.id)
      hold(later)
    end
  end
  for _, job in ipairs(jobs) do
    if job.awaits and call('HGET', JOB .. job.id, 'state') == 'delayed' then
      link(job.id, true)
      spread()
    end
  end
end

local function is_as_seen(job, state, moment)
  if state == null then return true end
  local times = call('HMGET', JOB .. job.id, 'finished_at', 'started_at')
  return job.state == state and tonumber(times[1] or times[2] or 0) == moment
end

function op.change(action, states, jobs)
  local changed = {}
  states = set_of(states)
  for _, seen in ipairs(jobs) do
    local job = load(seen[1])
    if job and states[job.state] and is_as_seen(job, seen[2], seen[3]) and actions[action](job) ~= false then
      changed[#changed + 1] = job
    end
  end
  spread()
  if action == 'retry' then
    rejoin(changed)
    promote()
  end
  return #changed
end

function op.tidy(keep_for, keep_at_most)
  local more = expire()
  for state in pairs(FINISHED) do
    local by_age = prefix .. 'time:' .. state
    local excess = math.max(call('ZCARD', by_age) - keep_at_most, call('ZCOUNT', by_age, '-inf', stamp(now - keep_for)))
    for _, id in ipairs(excess > 0 and call('ZRANGE', by_age, 0, math.min(excess, CHUNK) - 1) or {}) do
      local job = load(id)
      -- One that a later job needs is set aside until `unlink`.
      if job.awaited and call('EXISTS', prefix .. 'later:' .. id) == 1 then call('ZREM', by_age, id) else actions.remove(job) end
    end
    spread()
    more = more or excess > CHUNK
  end
  for _, crew in ipairs(due('crews')) do
    call('ZREM', prefix .. 'crews', crew)
    call('DEL', prefix .. 'bell:' .. crew)
  end
  call('ZREMRANGEBYSCORE', prefix .. 'starts', '-inf', stamp(now - 1))
  return promote() or more
end

-- Adds jobs that come after others.
function op.join(values, earlier, count)
  local reply, ids = add(values, true)
  for _, id in ipairs(ids) do
    call('HSET', JOB .. id, 'awaits', count)
    call('SET', prefix .. 'after:' .. id, earlier)
    link(id)
  end
  spread()
  promote()
  return reply
end

function op.unmet(id, most)
  return { call('SCARD', prefix .. 'unmet:' .. id), call('SRANDMEMBER', prefix .. 'unmet:' .. id, most) }
end

function op.describe(tasks)
  for task, text in pairs(tasks) do call('HSET', prefix .. 'descriptions', task, text) end
end

function op.timers()
  local timers, rows = {}, call('HGETALL', prefix .. 'timers')
  for n = 1, #rows, 2 do
    timers[#timers + 1] = { rows[n], rows[n + 1], call('HGET', prefix .. 'last_jobs', rows[n]) or null }
  end
  return { NOW, timers }
end

function op.set_timer(task, old, new, values)
  if (call('HGET', prefix .. 'timers', task) or null) ~= old then return false end
  if new == null then
    call('HDEL', prefix .. 'timers', task)
    call('HDEL', prefix .. 'last_jobs', task)
    return true
  end
  call('HSET', prefix .. 'timers', task, new)
  if values ~= null then
    local reply, ids = add(values)
    call('HSET', prefix .. 'last_jobs', task, ids[1] or reply[5][2][1])
  end
  return true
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
local function matches(id, task, text, id_start)
  if not (task or text) then return true, 0 end
  local its_task, _, _, arguments = order_of(id)
  if task and its_task ~= task then return false, #arguments end
  if not text or id_start ~= null and string.sub(id, 1, #id_start) == id_start then return true, #arguments end
  for _, field in ipairs({ its_task, arguments, unpack(call('HMGET', JOB .. id, 'unique', 'error', 'message', 'result')) }) do
    if field and string.find(string.lower(field), text, 1, true) then return true, #arguments end
  end
  return false, #arguments
end

function op.scan(state, task, text, id_start, before, most)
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
    local match, size = matches(id, task, text, id_start)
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
  call('HSET', prefix .. 'marks', 'listening', stamp(now + LISTENING))
  local last = call('XREVRANGE', prefix .. 'events', '+', '-', 'COUNT', 1)[1]
  return last and last[1] or '0-0'
end

-- ARGV[1] is an operation, and ARGV[2] its arguments as JSON.
local MAY_BE_REFUSED = { join = true, set_timer = true, report = true, append_log = true }
local READS = { get = true, scan = true, counts = true, throughput = true, workers = true, held = true, lost = true,
  timers = true, unmet = true, held_back = true }
if not (MAY_BE_REFUSED[ARGV[1]] or READS[ARGV[1]]) then call('DEL', prefix) end -- see keys.lua
local reply = op[ARGV[1]](unpack(cjson.decode(ARGV[2])))
commit()
return cjson.encode(reply or false)
