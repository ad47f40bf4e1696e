-- Adds jobs. It is a script of its own, since Redis defines all of a script's functions on each run.
-- ARGV has the order, then each job's secret, arguments and unique key. '' stands for none.
-- The reply has the state and the time due, then each job's id, or the record that has its key.

local task, policy, priority, delay, run_at = unpack(ARGV, 1, 5)
run_at = delay ~= '' and stamp(now + delay) or run_at ~= '' and stamp(run_at)
local state = run_at and tonumber(run_at) > now and 'delayed' or 'queued'
local serial = math.max(micros, tonumber(meta[1]) or 0)
call('HSET', prefix .. 'meta', 'serial', string.format('%d', serial + (#ARGV - 5) / 3))

local reply, listed, scored, n = { state, run_at }, {}, {}, 0
for at = 6, #ARGV, 3 do
  local key = ARGV[at + 2] ~= '' and ARGV[at + 2]
  local holder = key and call('HGET', prefix .. 'unique:' .. task, key)
  serial = serial + 1
  if holder then
    reply[#reply + 1] = record(holder)
  else
    local id = string.format('%014x%s', serial, ARGV[at])
    local job = JOB .. id
    call('HSET', job, 'task', task, 'state', state, 'priority', priority, 'policy', policy, 'arguments', ARGV[at + 1])
    if run_at then call('HSET', job, 'run_at', run_at) end
    if key then
      call('HSET', job, 'unique', key)
      call('HSET', prefix .. 'unique:' .. task, key, id)
    end
    n = n + 1
    listed[2 * n - 1], listed[2 * n] = '0', id
    scored[2 * n - 1], scored[2 * n] = state == 'queued' and priority or run_at, id
    reply[#reply + 1] = id
    announce(state, id, task)
  end
end
-- If the task had a line already, then the bell has rung for it, or no worker is free to take from it.
if n > 0 and (enter(state, task, listed, scored) == n or state == 'delayed') then ring() end
return reply
