-- How jobs pass between states, and what follows from that for the jobs that come after them.

local op = {}
local FINISHED = { complete = true, failed = true, cancelled = true }

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

-- The task, priority and policy that a job was enqueued with, and its arguments.
local function order_of(id)
  local order = call('HGET', ORDERS, id)
  if not order then return end
  local _, last, task, priority, policy = string.find(order, '^([^\n]*)\n([^\n]*)\n([^\n]*)\n')
  return task, priority, policy, string.sub(order, last + 1)
end

-- What moving a job needs to know of it, or nil if there is none.
local function load(id)
  local f = call('HMGET', JOB .. id, 'state', 'task', 'priority', 'token', 'unique', 'key', 'expires_at', 'awaits', 'awaited')
  if not f[1] then
    f[1], f[2], f[3] = 'queued', order_of(id)
    if not f[2] then return end
  end
  return { id = id, state = f[1], task = f[2], priority = f[3], token = f[4], unique = f[5], key = f[6],
    expires_at = f[7], awaits = f[8], awaited = f[9] }
end

-- Moves are gathered by route, so that a batch costs one command for each index.
local routes = {}

-- `new` is false for a job that is removed. `score` is the priority in the line, or the time in the
-- timetable. The caller changes the job's own hash, and calls `commit` before it reads an index.
local function move(job, new, score, event)
  local route = routes[#routes]
  if not (route and route.task == job.task and route.old == job.state and route.new == new and #route.ids < CHUNK) then
    route = new_group()
    route.task, route.old, route.new = job.task, job.state, new
    routes[#routes + 1] = route
  end
  gather(route, job.id, score, job.key)
  if job.expires_at then
    if new == 'queued' or new == 'delayed' then
      call('ZADD', prefix .. 'expiry', job.expires_at, job.id)
    else
      call('ZREM', prefix .. 'expiry', job.id)
    end
  end
  if listening then announce(event or new or 'removed', job.id, job.task) end
end

local function commit()
  for _, route in ipairs(routes) do
    local task, old = route.task, route.old
    call('ZREM', prefix .. 'state:' .. old, unpack(route.ids))
    if index_of(old, task) then call('ZREM', index_of(old, task), unpack(route.ids)) end
    for n, key in pairs(old == 'queued' and route.keys or {}) do
      call('ZREM', prefix .. 'keyed:' .. task .. '\n' .. key, route.ids[n])
      find_head(task, key)
    end
    if call('HINCRBY', prefix .. 'count:' .. old, task, -#route.ids) == 0 then
      call('HDEL', prefix .. 'count:' .. old, task)
    end
    if route.new then enter(route.new, task, route) end
  end
  routes = {}
end

-- Jobs that have ended in this script and have to do with a join, for `spread`.
local endings = {}

local function finish(job, state)
  if job.unique and not FINISHED[job.state] then call('HDEL', prefix .. 'unique:' .. job.task, job.unique) end
  move(job, state ~= 'removed' and state, NOW)
  if job.awaits or job.awaited then endings[#endings + 1] = { job, state } end
end

-- Ends a job that no worker is to settle.
local function abort(job, state, problem)
  call('HDEL', JOB .. job.id, 'token')
  call('HSET', JOB .. job.id, 'state', state, 'task', job.task, 'priority', job.priority, 'finished_at', NOW)
  if problem then call('HSET', JOB .. job.id, 'error', problem) end
  finish(job, state)
end

local function let_down(id, earlier, ending)
  local job = load(id)
  if job and (job.state == 'queued' or job.state == 'delayed') then
    abort(job, 'failed', string.format(LET_DOWN, earlier, ENDINGS[ending]))
  end
end

local function earlier_than(id) return string.gmatch(call('GET', prefix .. 'after:' .. id) or '', '%x+') end

-- A job that has nothing left to wait for gets a time, and the timetable does the rest.
local function release(id)
  if call('EXISTS', prefix .. 'unmet:' .. id) == 1 then return end
  local state, run_at, not_before = unpack(call('HMGET', JOB .. id, 'state', 'run_at', 'not_before'))
  if state ~= 'delayed' or run_at then return end
  run_at = stamp(math.max(now, tonumber(not_before) or 0))
  call('HSET', JOB .. id, 'run_at', run_at)
  call('ZADD', prefix .. 'time:delayed', run_at, id)
  ring()
end

-- Undoes `release`, unless the job is running or has ended, and says whether it did.
local function hold(id)
  local job, run_at = load(id), call('HGET', JOB .. id, 'run_at')
  if not (run_at and (job.state == 'queued' or job.state == 'delayed')) then return false end
  call('HDEL', JOB .. id, 'run_at')
  call('HSET', JOB .. id, 'state', 'delayed', 'not_before', run_at)
  move(job, 'delayed', NEVER)
  commit()
  return true
end

-- Has a delayed job wait for those that it comes after. A `patient` one waits for failed jobs to be retried.
local function link(id, patient)
  for earlier in earlier_than(id) do
    local job = load(earlier)
    local state = job and job.state or 'removed'
    if not job or ENDINGS[state] and not patient then return let_down(id, earlier, state) end
    call('HSET', JOB .. earlier, 'awaited', 1)
    call('SADD', prefix .. 'later:' .. earlier, id)
    if state ~= 'complete' then call('SADD', prefix .. 'unmet:' .. id, earlier) end
  end
  release(id)
end

-- Gives the earlier jobs back to retention, which may have passed over them: see `op.tidy`.
local function unlink(id)
  for earlier in earlier_than(id) do
    call('SREM', prefix .. 'later:' .. earlier, id)
    local state, finished_at = unpack(call('HMGET', JOB .. earlier, 'state', 'finished_at'))
    if finished_at then call('ZADD', prefix .. 'time:' .. state, finished_at, earlier) end
  end
  call('DEL', prefix .. 'unmet:' .. id)
end

-- Commits, and tells later jobs of those that have ended. The list grows as failures spread.
local function spread()
  commit()
  for _, each in ipairs(endings) do
    local job, ending = each[1], each[2]
    if job.awaits then unlink(job.id) end
    for _, later in ipairs(job.awaited and call('SMEMBERS', prefix .. 'later:' .. job.id) or {}) do
      if ending == 'complete' then
        call('SREM', prefix .. 'unmet:' .. later, job.id)
        release(later)
      else
        call('SADD', prefix .. 'unmet:' .. later, job.id) -- for one that is running, and may be handed back
        let_down(later, job.id, ending)
      end
    end
    if ending == 'removed' then call('DEL', prefix .. 'after:' .. job.id, prefix .. 'later:' .. job.id) end
    commit()
  end
  endings = {}
end

local function tally(state, jobs)
  local hour = prefix .. 'rate:' .. math.floor(now / 3600)
  if jobs > 0 and call('HINCRBY', hour, math.floor(now / BUCKET) * BUCKET .. ':' .. state, jobs) == jobs then
    call('EXPIRE', hour, HISTORY + 3600)
  end
end

local function due(index) return call('ZRANGEBYSCORE', prefix .. index, '-inf', NOW, 'LIMIT', 0, CHUNK) end

-- Fails the waiting jobs whose time is up, and says whether there may be more.
local function expire()
  local ids = due('expiry')
  for _, id in ipairs(ids) do abort(load(id), 'failed', EXPIRED) end
  tally('failed', #ids)
  spread()
  return #ids == CHUNK
end

-- Queues the delayed jobs that are due, and says whether there may be more.
local function promote()
  local ids = due('time:delayed')
  for _, id in ipairs(ids) do
    local job = load(id)
    call('HSET', JOB .. id, 'state', 'queued')
    move(job, 'queued', job.priority)
  end
  commit()
  if #ids > 0 then ring() end
  return #ids == CHUNK
end
