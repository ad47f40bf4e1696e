-- Sends the request in the file named by the first argument. If the request holds the marker, the
-- second argument says how many different ones to build. All are built before the clock starts.

function init(args)
  local file = assert(io.open(args[1], "rb"))
  local template = file:read("*a")
  file:close()

  local requests, count, at = {}, tonumber(args[2]), 0
  for i = 1, count do
    requests[i] = template:gsub("@@@@@@@@", string.format("%08x", i * 2654435761 % 2 ^ 32))
  end
  -- wrk copies the result of `request` for every send. Without one, it asks `wrk.format` just once.
  wrk.format = function() return template end
  if count > 1 then
    request = function()
      at = at % count + 1
      return requests[at]
    end
  end
  print("started")
  io.stdout:flush()
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("finished %d %d %d %d %d %d", summary.requests, summary.duration, errors.status,
    errors.connect + errors.read + errors.write, latency:percentile(50), latency:percentile(99)))
end
