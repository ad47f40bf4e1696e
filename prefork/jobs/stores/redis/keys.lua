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

local function order_of(state, task)
  return state == 'queued' and prefix .. 'line:' .. task or state ~= 'active' and prefix .. 'time:' .. state
end

-- Puts jobs into a state's indexes, given as ZADD's arguments, and returns the task's count there.
local function enter(state, task, listed, scored)
  local order = order_of(state, task)
  call('ZADD', prefix .. 'state:' .. state, unpack(listed))
  if order then call('ZADD', order, unpack(scored)) end
  return call('HINCRBY', prefix .. 'count:' .. state, task, string.format('%d', #listed / 2))
end

local function record(id)
  local row = call('HGETALL', JOB .. id)
  if #row == 0 then return nil end
  table.insert(row, 1, id)
  return row
end
