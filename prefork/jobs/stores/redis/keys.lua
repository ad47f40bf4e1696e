-- Format 2. KEYS[1] is the prefix of these keys. A GATE is a task and a key, or '' for the whole task, a line each.
--
--   orders        hash    id -> what was enqueued: task, priority, policy and arguments, a line each
--   job:ID        hash    the other fields of a Record, `task` and `priority` again, and `token` while it is
--                         active. A job that has only ever been queued, with no options, has none.
--   log:ID        list    lines;  runs:ID: list of a LogRun, as JSON, for each run that wrote any
--   state:STATE   zset    ids, all at score 0 and so in order of arrival
--   line:TASK     zset    queued ids by priority, then in order of arrival. Of the jobs that have a key, only
--                         the first of each is here, and only while its gate is not shut.
--   keyed:GATE    zset    all queued ids of one key;  heads: gate -> the id that is in line:TASK
--   shut          zset    gates that are at their limit, by when to look again
--   places:WORKER hash    run -> gate;  occupancy: gate -> places;  starts: gates by their next start under a rate
--   expiry        zset    waiting ids by when they expire
--   after:ID      string  the ids that a job comes after;  unmet:ID: set of those not yet complete;
--                         later:ID: set of the unfinished jobs that come after this one
--   time:STATE    zset    delayed ids by when they are due; finished ones by when they ended
--   count:STATE   hash    task -> jobs
--   unique:TASK   hash    key -> the unfinished job that has it
--   workers       hash    name -> origin;  leases: name -> expiry;  skills: name -> its tasks, as JSON
--   descriptions  hash    task -> text;  timers: task -> plan;  last_jobs: task -> id
--   paused        set
--   bell:CREW     zset    has one member while an idle worker should wake;  crews: zset by when to forget each
--   marks         hash    `serial`, the last one used; `listening`, until when events are wanted
--   rate:HOUR     hash    'TIME:STATE' -> jobs. Only these and bells expire, so a volatile policy drops no job.
--   events        stream
--
-- Redis does not undo a script that fails, but it refuses for want of memory only at the first write, and
-- never refuses a DEL. So whatever has to work on a full server begins by deleting KEYS[1], which never exists.
-- For the same reason a cluster starts no script while the slot is moving, when it would find only some of its keys.

local call, prefix, null = redis.call, KEYS[1], cjson.null
local JOB, ORDERS = prefix .. 'job:', prefix .. 'orders'

local clock = call('TIME')
local micros = clock[1] * 1e6 + clock[2]
local now = micros / 1e6
local marks = call('HMGET', prefix .. 'marks', 'serial', 'listening', 'format')
if marks[3] and tonumber(marks[3]) > FORMAT then return redis.error_reply('The store has been upgraded') end
local listening = marks[2] and tonumber(marks[2]) > now

local function stamp(time) return string.format('%.6f', time) end
local NOW, NEVER = stamp(now), 1e12

local rung = false
local function ring()
  if rung then return end
  rung = true
  for _, crew in ipairs(call('ZRANGE', prefix .. 'crews', 0, -1)) do call('ZADD', prefix .. 'bell:' .. crew, '0', 'ring') end
end

local function announce(name, id, task)
  if listening then
    call('XADD', prefix .. 'events', 'MAXLEN', '~', EVENTS_KEPT, '*', 'name', name, 'id', id, 'task', task)
  end
end

local function index_of(state, task)
  return state == 'queued' and prefix .. 'line:' .. task or state ~= 'active' and prefix .. 'time:' .. state
end

-- Jobs that enter a state together. `listed` and `scored` are ZADD's arguments, and `keys` goes by place in `ids`.
local function new_group() return { ids = {}, listed = {}, scored = {} } end

local function gather(group, id, score, key)
  local n = #group.ids + 1
  group.ids[n] = id
  group.listed[2 * n - 1], group.listed[2 * n] = '0', id
  group.scored[2 * n - 1], group.scored[2 * n] = score, id
  if key then
    group.keys = group.keys or {}
    group.keys[n] = key
  end
  return n
end

local function find_head(task, key)
  local gate, line = task .. '\n' .. key, prefix .. 'line:' .. task
  local old = call('HGET', prefix .. 'heads', gate)
  if old then call('ZREM', line, old) end
  local first = call('ZSCORE', prefix .. 'shut', gate) and {} or call('ZRANGE', prefix .. 'keyed:' .. gate, 0, 0, 'WITHSCORES')
  if not first[1] then return call('HDEL', prefix .. 'heads', gate) end
  call('ZADD', line, first[2], first[1])
  call('HSET', prefix .. 'heads', gate, first[1])
end

-- Puts a group into a state's indexes, and returns the task's count there.
local function enter(state, task, group)
  local index = index_of(state, task)
  call('ZADD', prefix .. 'state:' .. state, unpack(group.listed))
  if state == 'queued' and group.keys then
    for n, id in ipairs(group.ids) do
      local key = group.keys[n]
      call('ZADD', key and prefix .. 'keyed:' .. task .. '\n' .. key or index, group.scored[2 * n - 1], id)
      if key then find_head(task, key) end
    end
  elseif index then
    call('ZADD', index, unpack(group.scored))
  end
  return call('HINCRBY', prefix .. 'count:' .. state, task, string.format('%d', #group.ids))
end

local function record(id)
  local order = call('HGET', ORDERS, id)
  return order and { id, order, unpack(call('HGETALL', JOB .. id)) } or nil
end
