-- What workers and keepers do: claiming, reporting, settling and leases.

local op = {}
local FINISHED = { complete = true, failed = true, cancelled = true }

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

-- Moves between states are gathered by route, so that a batch costs one command for each index.
local routes = {}

-- `new` is false for a job that is removed. `score` is the priority in the line, or
-- the time in the timetable. The caller changes the job's own hash, and calls `commit` before any read.
local function move(id, task, old, new, score, event)
  local route = routes[#routes]
  if not (route and route.task == task and route.old == old and route.new == new) then
    route = { task = task, old = old, new = new, ids = {}, listed = {}, scored = {} }
    routes[#routes + 1] = route
  end
  local n = #route.ids + 1
  route.ids[n] = id
  route.listed[2 * n - 1], route.listed[2 * n] = '0', id
  route.scored[2 * n - 1], route.scored[2 * n] = score, id
  announce(event or new or 'removed', id, task)
end

local function commit()
  for _, route in ipairs(routes) do
    local task, old, new, n = route.task, route.old, route.new, #route.ids
    call('ZREM', prefix .. 'state:' .. old, unpack(route.ids))
    if index_of(old, task) then call('ZREM', index_of(old, task), unpack(route.ids)) end
    if call('HINCRBY', prefix .. 'count:' .. old, task, -n) == 0 then
      call('HDEL', prefix .. 'count:' .. old, task)
    end
    if new then enter(new, task, route.listed, route.scored) end
  end
  routes = {}
end

-- The task, priority and policy that a job was enqueued with, and its arguments.
local function order_of(id)
  local order = call('HGET', ORDERS, id)
  if not order then return end
  local _, last, task, priority, policy = string.find(order, '^([^\n]*)\n([^\n]*)\n([^\n]*)\n')
  return task, priority, policy, string.sub(order, last + 1)
end

local function free_key(task, key)
  if key then call('HDEL', prefix .. 'unique:' .. task, key) end
end

-- Queues the delayed jobs that are due, and returns the seconds until the next is.
local function promote()
  local timetable = prefix .. 'time:delayed'
  local first = call('ZRANGE', timetable, '0', '0', 'WITHSCORES')[2]
  if first and tonumber(first) <= now then
    for _, id in ipairs(call('ZRANGEBYSCORE', timetable, '-inf', stamp(now), 'LIMIT', 0, CHUNK)) do
      local task, priority = unpack(call('HMGET', JOB .. id, 'task', 'priority'))
      call('HSET', JOB .. id, 'state', 'queued')
      move(id, task, 'delayed', 'queued', priority)
    end
    commit()
    first = call('ZRANGE', timetable, '0', '0', 'WITHSCORES')[2]
  end
  return first and math.max(0, first - now) or false
end

local function settle(outcomes)
  local ended, time = {}, stamp(now)
  for _, outcome in ipairs(outcomes) do
    local id, token, state, result, problem, traceback, delay, refund = unpack(outcome)
    local job = JOB .. id
    local holder, task, priority, key = unpack(call('HMGET', job, 'token', 'task', 'priority', 'unique'))
    if holder == token then
      if refund then
        call('HDEL', job, 'token')
        call('HSET', job, 'state', state)
        call('HINCRBY', job, 'attempts', -1)
      elseif state == 'complete' then
        call('HDEL', job, 'token', 'error', 'traceback')
        call('HSET', job, 'state', state, 'finished_at', time, 'progress', '100', 'result', result)
      else
        call('HDEL', job, 'token', 'traceback')
        call('HSET', job, 'state', state, 'error', problem)
        if traceback ~= null then call('HSET', job, 'traceback', traceback) end
        if state == 'failed' then call('HSET', job, 'finished_at', time) end
        if state == 'delayed' then call('HSET', job, 'run_at', stamp(now + delay)) end
      end
      if FINISHED[state] then
        free_key(task, key)
        ended[state] = (ended[state] or 0) + 1
        move(id, task, 'active', state, time)
      else
        move(id, task, 'active', state, state == 'queued' and priority or stamp(now + delay), not refund and 'retrying')
      end
    end
  end
  commit()
  for state, jobs in pairs(ended) do
    local hour = prefix .. 'rate:' .. math.floor(now / 3600)
    if call('HINCRBY', hour, math.floor(now / BUCKET) * BUCKET .. ':' .. state, jobs) == jobs then
      call('EXPIRE', hour, HISTORY + 3600)
    end
  end
end

function op.renew(leases)
  for _, lease in ipairs(leases) do
    call('HSET', prefix .. 'workers', lease[1], lease[2])
    call('HSET', prefix .. 'leases', lease[1], stamp(now + lease[3]))
  end
end

-- Each task has a line of its own, so a million jobs that may not run cost nothing to pass over.
local function open_lines(limits)
  local lines, paused, places = {}, set_of(call('SMEMBERS', prefix .. 'paused')), {}
  if paused[EVERY_TASK] then return lines end
  if next(limits) then
    for _, task in ipairs(call('HVALS', prefix .. 'places')) do places[task] = (places[task] or 0) + 1 end
  end
  for _, task in ipairs(call('HKEYS', prefix .. 'count:queued')) do
    if not paused[task] and (places[task] or 0) < (limits[task] or math.huge) then
      lines[#lines + 1] = { task = task, fetched = 0, rows = {}, at = 1 }
    end
  end
  return lines
end

-- The line whose next job comes first. Lines are read in growing pieces.
local function first_of(lines)
  local best
  for _, line in ipairs(lines) do
    if line.at > #line.rows and line.fetched then
      local piece = 2 + 3 * line.fetched
      line.rows = call('ZRANGE', prefix .. 'line:' .. line.task, line.fetched, line.fetched + piece - 1, 'WITHSCORES')
      line.at, line.fetched = 1, #line.rows == 2 * piece and line.fetched + piece
    end
    line.id, line.priority = line.rows[line.at], tonumber(line.rows[line.at + 1])
    if line.id and (not best or line.priority < best.priority or line.priority == best.priority and line.id < best.id) then
      best = line
    end
  end
  return best
end

function op.exchange(outcomes, demand)
  settle(outcomes)
  if demand == null then
    ring()
    return { {}, false }
  end
  local lease, token, most, quick, limits = unpack(demand)
  local next_due, claims, time = promote(), {}, stamp(now)
  quick = set_of(quick)
  call('HDEL', prefix .. 'places', lease[1])
  local lines = open_lines(limits)
  local line = first_of(lines)
  while line and (#claims == 0 or #claims < most and quick[line.task] and quick[claims[1][2]]) do
    local job = JOB .. line.id
    local task, priority, policy, arguments = order_of(line.id)
    local attempts, progress = unpack(call('HMGET', job, 'attempts', 'progress'))
    attempts = attempts and tostring(attempts + 1) or '1'
    call('HSET', job, 'state', 'active', 'task', task, 'priority', priority, 'attempts', attempts, 'token', token,
      'worker', lease[1], 'started_at', time)
    if progress then call('HDEL', job, 'progress', 'message') end
    move(line.id, line.task, 'queued', 'active', false)
    claims[#claims + 1] = { line.id, line.task, tonumber(attempts), policy, arguments }
    line.at = line.at + 2
    line = first_of(lines)
  end
  if #claims > 0 then
    op.renew({ lease })
    if limits[claims[1][2]] then call('HSET', prefix .. 'places', lease[1], claims[1][2]) end
    -- Work is left over, or this worker will be too busy to watch the timetable.
    if line or next_due and next_due < POLL then ring() end
  end
  return { claims, next_due }
end

function op.report(id, token, progress, message)
  local holder, task = unpack(call('HMGET', JOB .. id, 'token', 'task'))
  if holder ~= token then return end
  call('HSET', JOB .. id, 'progress', progress)
  if message ~= null then call('HSET', JOB .. id, 'message', message) end
  announce('progress', id, task)
end

function op.append_log(id, token, line, most)
  local log = prefix .. 'log:' .. id
  if call('HGET', JOB .. id, 'token') ~= token or call('LLEN', log) >= most then return most end
  return call('RPUSH', log, line)
end

function op.held(worker)
  local claims = {}
  for _, id in ipairs(call('ZRANGE', prefix .. 'state:active', 0, -1)) do
    local job = call('HMGET', JOB .. id, 'worker', 'token', 'attempts')
    if job[1] == worker then
      local task, _, policy = order_of(id)
      claims[#claims + 1] = { id, job[2], task, tonumber(job[3]), policy, '' }
    end
  end
  return claims
end

function op.leave(worker)
  if #op.held(worker) > 0 then return end
  for _, key in ipairs({ 'workers', 'leases', 'places' }) do call('HDEL', prefix .. key, worker) end
  ring()
end

function op.workers()
  local workers, rows = {}, call('HGETALL', prefix .. 'workers')
  for n = 1, #rows, 2 do
    workers[#workers + 1] = { rows[n], rows[n + 1], tonumber(call('HGET', prefix .. 'leases', rows[n])) < now }
  end
  return workers
end
