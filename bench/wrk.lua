-- Sends the templates of visitors.py in turn, and fills their holes as its `fill` does.
-- Arguments: a file of templates, each after a line with its length; the first number; the stride.

local templates, at, number, stride = {}, 0, 0, 0
local format, band, rshift, concat = string.format, bit.band, bit.rshift, table.concat

local fillers = {
  serial = function(n) return bit.tohex(n) end,
  number = function(n) return format("%.0f", n) end,
  ipv4 = function(n)
    return format("%d.%d.%d.%d", rshift(n, 24), band(rshift(n, 16), 255), band(rshift(n, 8), 255), band(n, 255))
  end,
  ipv6 = function(n) return format("2001:db8::%x:%x", rshift(n, 16), band(n, 65535)) end,
}

-- Text and holes alternate in `pieces`, and `holes` has the filler for each even place.
local function split(text)
  local pieces, holes, from = {}, {}, 1
  while true do
    local open = text:find("<", from, true)
    if not open then break end
    local close = text:find(">", open, true)
    pieces[#pieces + 1] = text:sub(from, open - 1)
    pieces[#pieces + 1] = ""
    holes[#holes + 1] = assert(fillers[text:sub(open + 1, close - 1)])
    from = close + 1
  end
  pieces[#pieces + 1] = text:sub(from)
  return { pieces = pieces, holes = holes }
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do
    templates[#templates + 1] = split(file:read(tonumber(length)))
  end
  file:close()
  number, stride = tonumber(args[2]), tonumber(args[3])
  print("started")
  io.stdout:flush()
end

function request()
  at = at % #templates + 1
  number = (number + stride) % 2 ^ 32
  local pieces, holes = templates[at].pieces, templates[at].holes
  if #holes == 0 then return pieces[1] end
  for i = 1, #holes do
    pieces[2 * i] = holes[i](number)
  end
  return concat(pieces)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("finished %d %d %d %d", summary.requests, summary.duration, errors.status,
    errors.connect + errors.read + errors.write))
end
