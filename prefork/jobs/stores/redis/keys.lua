-- Format 1. KEYS[1] is the prefix of these keys. Both scripts begin with this file.
--
--   orders        hash    id -> what was enqueued: task, priority, policy and arguments, a line each
--   job:ID        hash    the other fields of a Record, `task` and `priority` again, and `token` while it is
--                         active. A job that has only ever been queued, with no key or time, has none.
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
local JOB, ORDERS = prefix .. 'job:', prefix .. 'orders'

local clock = call('TIME')
local micros = clock[1] * 1e6 + clock[2]
local now = micros / 1e6
local meta = call('HMGET', prefix .. 'meta', 'serial', 'listening')
local listening = meta[2] and tonumber(meta[2]) > now

local function stamp(time) return string.format('%.6f', time) end

local function ring() call('ZADD', prefix .. 'bell', '0', 'ring') end

local function announce(name, id, task)
  if listening then
    call('XADD', prefix .. 'events', 'MAXLEN', '~', EVENTS_KEPT, '*', 'name', name, 'id', id, 'task', task)
  end
end

local function index_of(state, task)
  return state == 'queued' and prefix .. 'line:' .. task or state ~= 'active' and prefix .. 'time:' .. state
end

-- Puts jobs into a state's indexes, given as ZADD's arguments, and returns the task's count there.
local function enter(state, task, listed, scored)
  local index = index_of(state, task)
  call('ZADD', prefix .. 'state:' .. state, unpack(listed))
  if index then call('ZADD', index, unpack(scored)) end
  return call('HINCRBY', prefix .. 'count:' .. state, task, string.format('%d', #listed / 2))
end

local function record(id)
  local order = call('HGET', ORDERS, id)
  return order and { id, order, unpack(call('HGETALL', JOB .. id)) } or nil
end
