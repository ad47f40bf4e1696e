-- Format 1. KEYS[1] is the prefix of these keys. Both scripts begin with this file.
--
--   job:ID        hash    the fields of a Record, and `token` while it is active
--   log:ID        list
--   state:STATE   zset    ids, all at score 0 and so in order of arrival
--   line:TASK     zset    queued ids by priority, then in order of arrival
--   time:STATE    zset    delayed ids by when they are due; finished ones by when they ended
--   count:STATE   hash    task -> jobs
--   unique:TASK   hash    key -> the unfinished job that has it
--   workers       hash    name -> origin;  leases: name -> expiry;  places: name -> limited task
--   paused        set
--   bell          zset    has one member while an idle worker should wake
--   meta          hash    `serial`, the last one used; `listening`, until when events are wanted
--   rate:HOUR     hash    'TIME:STATE' -> jobs. Only these expire, so a volatile policy drops no job.
--   events        stream
--
-- Redis does not undo a script that fails, but it refuses for want of memory only at the first write.

local call, prefix, null = redis.call, KEYS[1], cjson.null
local JOB = prefix .. 'job:'

local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6
local meta = call('HMGET', prefix .. 'meta', 'serial', 'listening')
local listening = meta[2] and tonumber(meta[2]) > now

local function stamp(time) return string.format('%.6f', time) end

local function ring() call('ZADD', prefix .. 'bell', '0', 'ring') end

local function announce(name, id, task)
  if listening then
    call('XADD', prefix .. 'events', 'MAXLEN', '~', EVENTS_KEPT, '*', 'name', name, 'id', id, 'task', task)
  end
end

-- Moves between states are gathered by route, so that a batch costs one command for each index.
local routes = {}

-- `old` is false for a new job and `new` for a removed one. `score` is the priority in the line, or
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

local function order_of(state, task)
  return state == 'queued' and prefix .. 'line:' .. task or state ~= 'active' and prefix .. 'time:' .. state
end

local function commit()
  for _, route in ipairs(routes) do
    local task, old, new, n = route.task, route.old, route.new, #route.ids
    if old then
      call('ZREM', prefix .. 'state:' .. old, unpack(route.ids))
      if order_of(old, task) then call('ZREM', order_of(old, task), unpack(route.ids)) end
      if call('HINCRBY', prefix .. 'count:' .. old, task, -n) == 0 then
        call('HDEL', prefix .. 'count:' .. old, task)
      end
    end
    if new then
      call('ZADD', prefix .. 'state:' .. new, unpack(route.listed))
      if order_of(new, task) then call('ZADD', order_of(new, task), unpack(route.scored)) end
      call('HINCRBY', prefix .. 'count:' .. new, task, n)
    end
  end
  routes = {}
end

local function record(id)
  local row = call('HGETALL', JOB .. id)
  if #row == 0 then return nil end
  table.insert(row, 1, id)
  return row
end
