-- Adds jobs. A plain enqueue runs only keys.lua and this, since Redis defines all of a script's functions on each run.

-- The unfinished job that has one of the unique keys, given a line each. One that enqueues its successor gives
-- its key up.
local function holder_of(task, keys, enqueuer)
  for key in string.gmatch(keys, '[^\n]+') do
    local holder = call('HGET', prefix .. 'unique:' .. task, key)
    if holder == enqueuer then
      call('HDEL', JOB .. holder, 'unique')
      call('HDEL', prefix .. 'unique:' .. task, key)
    elseif holder then
      return holder
    end
  end
end

-- `values` has the order and all the secrets joined; each job's arguments; and then, if any job has either, each
-- one's unique keys and each one's key. '' stands for none. Returns a Placement, followed by the place and record
-- of each job that was there already; and the new ids. Jobs that `wait` for others are given no time.
local function add(values, wait)
  local task, policy, priority, delay, run_at, expires_in, expires_at, enqueuer, secrets = unpack(values, 1, 9)
  run_at = delay ~= '' and stamp(now + delay) or run_at ~= '' and stamp(run_at)
  expires_at = expires_in ~= '' and stamp(now + expires_in) or expires_at ~= '' and stamp(expires_at)
  local state = (wait or run_at and tonumber(run_at) > now) and 'delayed' or 'queued'
  local score = wait and NEVER or state == 'queued' and priority or run_at
  local count = #secrets / SECRET_DIGITS
  local serial = math.max(micros, tonumber(marks[1]) or 0)
  call('HSET', prefix .. 'marks', 'serial', string.format('%d', serial + count))

  local heading = task .. '\n' .. priority .. '\n' .. policy .. '\n'
  local reply, orders, arrivals = { state, run_at, expires_at, string.format('%d', serial) }, {}, new_group()
  for at = 1, count do
    local uniques, key = values[9 + count + at], values[9 + 2 * count + at]
    uniques, key = uniques ~= '' and uniques, key ~= '' and key
    local holder = uniques and holder_of(task, uniques, enqueuer)
    if holder then
      reply[#reply + 1] = { at - 1, holder }
    else
      local id = string.format('%014x', serial + at) .. string.sub(secrets, (at - 1) * SECRET_DIGITS + 1, at * SECRET_DIGITS)
      if run_at or uniques or key or expires_at or wait then
        local job = JOB .. id
        call('HSET', job, 'state', state, 'task', task, 'priority', priority)
        if run_at then call('HSET', job, wait and 'not_before' or 'run_at', run_at) end
        if key then call('HSET', job, 'key', key) end
        if expires_at then
          call('HSET', job, 'expires_at', expires_at)
          call('ZADD', prefix .. 'expiry', expires_at, id)
        end
        if uniques then
          local unique = string.match(uniques, '[^\n]+')
          call('HSET', job, 'unique', unique)
          call('HSET', prefix .. 'unique:' .. task, unique, id)
        end
      end
      local n = gather(arrivals, id, score, key)
      orders[2 * n - 1], orders[2 * n] = id, heading .. values[9 + at]
      if listening then announce(state, id, task) end
    end
  end
  local added = #arrivals.ids
  if added > 0 then
    call('HSET', ORDERS, unpack(orders))
    -- If the task had one plain line already, then the bell has rung for it, or no worker is free to take from it.
    if enter(state, task, arrivals) == added or state == 'delayed' or arrivals.keys then ring() end
  end
  for at = 5, #reply do reply[at][2] = record(reply[at][2]) end
  return reply, arrivals.ids
end
