-- Makes a new queue, or brings one up to this format, and returns the format that it has then. Redis runs a
-- script whole or not at all, and this one touches no job, so it is quick at any size.

local call, prefix = redis.call, KEYS[1]
local found = tonumber(call('GET', prefix .. 'format') or 0)
if found >= FORMAT then return found end
call('DEL', prefix) -- so that it works on a full server: see keys.lua

if found < 2 then
  -- Format 1 checks the version only when it connects, but each of its scripts begins by reading `meta` as a
  -- hash. That now fails before anything is written, so it connects again, and is told to upgrade.
  if call('TYPE', prefix .. 'meta').ok == 'hash' then call('RENAME', prefix .. 'meta', prefix .. 'marks') end
  call('SET', prefix .. 'meta', 'moved to marks')
  local places = call('HGETALL', prefix .. 'places')
  for n = 1, #places, 2 do
    call('HSET', prefix .. 'places:' .. places[n], '', places[n + 1] .. '\n')
    call('HINCRBY', prefix .. 'occupancy', places[n + 1] .. '\n', 1)
  end
  call('DEL', prefix .. 'places', prefix .. 'bell')
end

call('SET', prefix .. 'format', FORMAT)
call('HSET', prefix .. 'marks', 'format', FORMAT) -- Every script checks this one.
return FORMAT
