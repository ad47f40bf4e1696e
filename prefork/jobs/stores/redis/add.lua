-- Adds jobs. It is a script of its own, since Redis defines all of a script's functions on each run.
-- ARGV has the order, all the secrets joined, each job's arguments, and then each job's unique key if
-- any has one. '' stands for none. The reply has the state, the time due and the serial before the first
-- job's; then the place and record of each job that was there already under its key.

local task, policy, priority, delay, run_at, secrets = unpack(ARGV, 1, 6)
run_at = delay ~= '' and stamp(now + delay) or run_at ~= '' and stamp(run_at)
local state = run_at and tonumber(run_at) > now and 'delayed' or 'queued'
local score = state == 'queued' and priority or run_at
local count = #secrets / SECRET_DIGITS
local serial = math.max(micros, tonumber(meta[1]) or 0)
call('HSET', prefix .. 'meta', 'serial', string.format('%d', serial + count))

local heading = task .. '\n' .. priority .. '\n' .. policy .. '\n'
local reply, orders, listed, scored, n = { state, run_at, serial }, {}, {}, {}, 0
for at = 1, count do
  local key = ARGV[6 + count + at]
  key = key ~= '' and key
  local holder = key and call('HGET', prefix .. 'unique:' .. task, key)
  if holder then
    reply[#reply + 1] = { at - 1, holder }
  else
    local id = string.format('%014x', serial + at) .. string.sub(secrets, (at - 1) * SECRET_DIGITS + 1, at * SECRET_DIGITS)
    if run_at or key then call('HSET', JOB .. id, 'state', state, 'task', task, 'priority', priority) end
    if run_at then call('HSET', JOB .. id, 'run_at', run_at) end
    if key then
      call('HSET', JOB .. id, 'unique', key)
      call('HSET', prefix .. 'unique:' .. task, key, id)
    end
    orders[n + 1], listed[n + 1], scored[n + 1] = id, '0', score
    orders[n + 2], listed[n + 2], scored[n + 2] = heading .. ARGV[6 + at], id, id
    n = n + 2
    if listening then announce(state, id, task) end
  end
end
if n > 0 then
  call('HSET', ORDERS, unpack(orders))
  -- If the task had a line already, then the bell has rung for it, or no worker is free to take from it.
  if enter(state, task, listed, scored) == n / 2 or state == 'delayed' then ring() end
end
for at = 4, #reply do reply[at][2] = record(reply[at][2]) end
return reply
