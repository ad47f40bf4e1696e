-- What workers and keepers do: claiming, reporting, settling and leases.

local function settle(outcomes)
  local ended, joins = { complete = 0, failed = 0 }, {}
  for _, outcome in ipairs(outcomes) do
    local id, token, state, result, problem, traceback, delay, refund, key = unpack(outcome)
    local job, hash = load(id), JOB .. id
    if job and job.token == token then
      if refund then
        call('HDEL', hash, 'token')
        call('HSET', hash, 'state', state)
        call('HINCRBY', hash, 'attempts', -1)
        if problem ~= null then call('HDEL', hash, 'error', 'traceback') end
        if problem ~= null and problem ~= '' then call('HSET', hash, 'error', problem) end
      elseif state == 'complete' then
        call('HDEL', hash, 'token', 'error', 'traceback')
        call('HSET', hash, 'state', state, 'finished_at', NOW, 'progress', '100', 'result', result)
      else
        call('HDEL', hash, 'token', 'traceback')
        call('HSET', hash, 'state', state, 'error', problem)
        if traceback ~= null then call('HSET', hash, 'traceback', traceback) end
        if state == 'failed' then call('HSET', hash, 'finished_at', NOW) end
      end
      if FINISHED[state] then
        ended[state] = ended[state] + 1
        finish(job, state)
      else
        if state == 'delayed' then call('HSET', hash, 'run_at', stamp(now + delay)) end
        if key ~= null then
          call('HSET', hash, 'key', key)
          job.key = key
        end
        move(job, state, state == 'queued' and job.priority or stamp(now + delay), not refund and 'retrying')
        if job.awaits then joins[#joins + 1] = id end
        ring()
      end
    end
  end
  spread()
  -- These are to have another attempt. While they ran, jobs before them may have been retried or removed.
  for _, id in ipairs(joins) do
    if call('EXISTS', prefix .. 'unmet:' .. id) == 1 and hold(id) then link(id) end
    spread()
  end
  for state, jobs in pairs(ended) do tally(state, jobs) end
end

function op.renew(leases)
  for _, lease in ipairs(leases) do
    local worker, origin, seconds, tasks = unpack(lease)
    call('HSET', prefix .. 'workers', worker, origin)
    call('HSET', prefix .. 'leases', worker, stamp(now + seconds))
    call(tasks[1] and 'HSET' or 'HSETNX', prefix .. 'skills', worker, cjson.encode(tasks))
  end
end

-- Limits. A key that is at its limit has its gate shut, which takes its whole line out of sight. So a claim
-- costs the same however many jobs or keys are being held back.

-- Seconds until another job may start; NEVER if one has to end first.
local function wait_at(gate, limit)
  local concurrency, interval = limit[1], limit[2]
  if concurrency > 0 and (tonumber(call('HGET', prefix .. 'occupancy', gate)) or 0) >= concurrency then return NEVER end
  local seconds = interval > 0 and (tonumber(call('ZSCORE', prefix .. 'starts', gate)) or 0) - now or 0
  -- A longer wait is left from a lower rate, or from before the clock was set back.
  return seconds > 0 and seconds <= 2 * interval and seconds or 0
end

-- One that waits for a place is looked at again after a while, in case its limit has been raised.
local function shut_if_full(task, key, limit)
  local seconds = wait_at(task .. '\n' .. key, limit)
  if seconds == 0 then return false end
  call('ZADD', prefix .. 'shut', stamp(now + (seconds == NEVER and 2 * POLL or seconds)), task .. '\n' .. key)
  find_head(task, key)
  return true
end

function op.held_back(task, key, limit)
  local seconds = wait_at(task .. '\n' .. key, limit)
  return seconds < NEVER and seconds
end

local function reopen(gate)
  if call('ZREM', prefix .. 'shut', gate) == 1 then find_head(string.match(gate, '^(.-)\n(.*)$')) end
end

local function occupy(gate, limit, worker, run)
  if limit[1] > 0 then
    call('HSET', prefix .. 'places:' .. worker, run, gate)
    call('HINCRBY', prefix .. 'occupancy', gate, 1)
  end
  if limit[2] > 0 then
    local last = math.max(tonumber(call('ZSCORE', prefix .. 'starts', gate)) or 0, now - RATE_SLACK)
    call('ZADD', prefix .. 'starts', stamp(math.min(last, now) + limit[2]), gate)
  end
end

local function vacate(worker, running)
  local places = call('HGETALL', prefix .. 'places:' .. worker)
  for n = 1, #places, 2 do
    local run, gate = places[n], places[n + 1]
    if not running[run] then
      call('HDEL', prefix .. 'places:' .. worker, run)
      if call('HINCRBY', prefix .. 'occupancy', gate, -1) == 0 then call('HDEL', prefix .. 'occupancy', gate) end
      reopen(gate)
      ring()
    end
  end
end

-- Claiming. Each task has a line of its own, so a million jobs that may not run cost nothing to pass over.

-- Forgets what was read of a line, and closes it if its task is at its limit.
local function rewind(line)
  line.wait = line.limit and not line.limit[3] and wait_at(line.task .. '\n', line.limit) or 0
  line.rows, line.at, line.fetched = {}, 1, line.wait == 0 and 0
  return line
end

local function open_lines(tasks, limits)
  local lines, paused = {}, set_of(call('SMEMBERS', prefix .. 'paused'))
  if paused[EVERY_TASK] then return lines end
  for _, task in ipairs(call('HKEYS', prefix .. 'count:queued')) do
    if tasks[task] and not paused[task] then lines[#lines + 1] = rewind({ task = task, limit = limits[task] }) end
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

-- Claims a line's next job, unless its key turns out to be at its limit.
local function take(line, worker, token)
  local id, limit, hash = line.id, line.limit, JOB .. line.id
  local attempts, progress, key, expires_at, run_at, started_at, retried_at, problem =
    unpack(call('HMGET', hash, 'attempts', 'progress', 'key', 'expires_at', 'run_at', 'started_at', 'retried_at', 'error'))
  local keyed = limit and limit[3] and key
  if keyed and shut_if_full(line.task, key, limit) then
    commit()
    return nil
  end
  local task, priority, policy, arguments = order_of(id)
  attempts = attempts and tostring(attempts + 1) or '1'
  call('HSET', hash, 'state', 'active', 'task', task, 'priority', priority, 'attempts', attempts, 'token', token,
    'worker', worker, 'started_at', NOW)
  if progress then call('HDEL', hash, 'progress', 'message') end
  move({ id = id, task = task, state = 'queued', key = key, expires_at = expires_at }, 'active', false)
  line.at = line.at + 2
  if limit or key then
    commit()
    -- A job that lacks the key that its limit goes by will come back with one: see Outcome.
    if keyed or limit and not limit[3] then occupy(task .. '\n' .. (keyed or ''), limit, worker, token .. id) end
    if keyed then shut_if_full(task, key, limit) end
  end
  local since = math.max(tonumber(run_at) or 0, tonumber(started_at) or 0, tonumber(retried_at) or 0)
  return { id, task, tonumber(attempts), policy, arguments, key or null, since > 0 and stamp(since) or null,
    problem or null }
end

local function seconds_until(index)
  return (tonumber(call('ZRANGE', prefix .. index, 0, 0, 'WITHSCORES')[2]) or 2 * NEVER) - now
end

function op.exchange(outcomes, demand)
  settle(outcomes)
  if demand == null then return { {}, false, NOW } end
  local lease, token, most, together, limits, tasks, crew, running = unpack(demand)
  vacate(lease[1], set_of(running))
  if expire() then return { {}, 0, NOW } end
  promote()
  for _, gate in ipairs(due('shut')) do reopen(gate) end
  together = set_of(together)
  local claims, lines = {}, open_lines(set_of(tasks), limits)
  local line = first_of(lines)
  while line and #claims < most and (#claims == 0 or together[line.task] and together[claims[1][2]]) do
    claims[#claims + 1] = take(line, lease[1], token)
    if #routes == 0 then -- It has committed, so every line's positions have shifted.
      for _, each in ipairs(lines) do rewind(each) end
    end
    line = first_of(lines)
  end
  local next_due = math.min(seconds_until('time:delayed'), seconds_until('shut'))
  for _, each in ipairs(lines) do
    if each.wait > 0 then next_due = math.min(next_due, each.wait) end
  end
  if #claims > 0 then op.renew({ lease }) end
  -- Work is left over, or this worker may be too busy to watch the time.
  if line or #claims > 0 and next_due < POLL then ring() end
  if #claims < most and (tonumber(call('ZSCORE', prefix .. 'crews', crew)) or 0) < now + CREW_KEPT / 2 then
    call('ZADD', prefix .. 'crews', stamp(now + CREW_KEPT), crew)
  end
  return { claims, next_due < NEVER / 2 and math.max(0, next_due), NOW }
end

function op.nudge(bell)
  call('ZADD', bell, '0', 'ring')
  call('EXPIRE', bell, CREW_KEPT)
end

function op.lost(claims)
  local lost = {}
  for n, claim in ipairs(claims) do
    if call('HGET', JOB .. claim[1], 'token') ~= claim[2] then lost[#lost + 1] = n - 1 end
  end
  return lost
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
  local holder, logger, attempt, started_at = unpack(call('HMGET', JOB .. id, 'token', 'logger', 'attempts', 'started_at'))
  if holder ~= token or call('LLEN', log) >= most then return most end
  local lines = call('RPUSH', log, line)
  if logger ~= token then
    call('HSET', JOB .. id, 'logger', token)
    call('RPUSH', prefix .. 'runs:' .. id, string.format('[%d,%s,%s]', lines - 1, attempt, started_at))
  end
  return lines
end

function op.held(worker)
  local claims = {}
  for _, id in ipairs(call('ZRANGE', prefix .. 'state:active', 0, -1)) do
    local job = call('HMGET', JOB .. id, 'worker', 'token', 'attempts')
    if job[1] == worker then
      local task, _, policy = order_of(id)
      claims[#claims + 1] = { id, job[2], task, tonumber(job[3]), policy }
    end
  end
  return claims
end

function op.leave(worker)
  if #op.held(worker) > 0 then return end
  for _, key in ipairs({ 'workers', 'leases', 'skills' }) do call('HDEL', prefix .. key, worker) end
  vacate(worker, {})
  ring()
end

function op.workers()
  local workers, rows = {}, call('HGETALL', prefix .. 'workers')
  for n = 1, #rows, 2 do
    local expired = tonumber(call('HGET', prefix .. 'leases', rows[n])) < now
    workers[#workers + 1] = { rows[n], rows[n + 1], expired, call('HGET', prefix .. 'skills', rows[n]) }
  end
  return workers
end
