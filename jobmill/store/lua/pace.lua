#!lua flags=allow-oom
-- Books start times for a worker's next calls, evenly spaced across the fleet, and takes in
-- what the worker has learned since it last asked.
--
-- args: scope, worker, request (the same on a replay), costs (tokens, for each waiting call),
--       correction (real tokens minus booked ones), hold_ms (from Retry-After), accepted and
--       throttled (replies since the last call), patience_ms (how far off the first start may
--       be), and optionally rpm and tpm (from settings) and seen_rpm and seen_tpm (from headers)
-- returns: {1 if any limit is known else 0, milliseconds to wait for each booked call...}

local HORIZON_MS = 100  -- Booking further ahead would make a newcomer wait.
local SLACK_MS = 15  -- Lets a late worker catch up without a burst.
local HEADROOM = 0.98  -- Calls don't reach the provider as evenly as they leave.
local TOKEN_HEADROOM = 0.97  -- Nor do they use just what they booked.
local FORGET_MS = 300000

local key = '$PACE' .. args.scope
local stored = read_hash(key)
local request, earlier_reply = string.match(stored['reply:' .. args.worker] or '', '(%S+) (.*)')
if request == args.request then return cjson.decode(earlier_reply) end
local function number(name) return tonumber(stored[name] or 0) end
local function remember(name, value)
  stored[name] = value
  redis.call('HSET', key, name, value)
end

if args.seen_rpm then remember('rpm', args.seen_rpm) end
if args.seen_tpm then remember('tpm', args.seen_tpm) end
local rpm = args.rpm or tonumber(stored.rpm or '')
local tpm = args.tpm or tonumber(stored.tpm or '')

-- Where 429s come although the known limits are kept, or none is known, guess one. Only heavy
-- throttling measures it, since an overloaded provider also refuses a few calls at any rate.
local span = now - number('counted_since')
local accepted, throttled = number('accepted') + args.accepted, number('throttled') + args.throttled
remember('accepted', accepted)
remember('throttled', throttled)
if span >= (accepted + throttled >= 20 and 1000 or 10000) then
  if throttled > accepted / 3 and accepted > 0 and span < 60000 then
    remember('measured', math.max(accepted * 60000 / span, number('guess') / 2, 6))
    remember('measured_at', now)
  end
  if now - number('measured_at') > 60000 then
    remember('guess', 0)
  else
    remember('guess', throttled > 0 and number('measured') or number('guess') * 1.1)
  end
  remember('counted_since', now)
  remember('accepted', 0)
  remember('throttled', 0)
end
if number('guess') > 0 then rpm = math.min(rpm or math.huge, number('guess')) end

local request_ms = rpm and 60000 / (rpm * HEADROOM) or 0
local token_ms = tpm and 60000 / (tpm * TOKEN_HEADROOM) or 0
local held_until = math.max(number('held_until'), args.hold_ms > 0 and now + args.hold_ms or 0)
local earliest = math.max(now - SLACK_MS, held_until)
local next_request = math.max(number('next_request'), earliest)
local next_token = math.max(number('next_token') + args.correction * token_ms, earliest)

local reply = {(rpm or tpm or held_until > now) and 1 or 0}
for i, cost in ipairs(args.costs) do
  local start = math.max(next_request, next_token)
  if start > now + (i == 1 and args.patience_ms or HORIZON_MS) then break end
  reply[i + 1] = math.max(math.floor(start - now), 0)
  next_request = math.max(next_request, start - SLACK_MS) + request_ms
  next_token = math.max(next_token, start - SLACK_MS) + cost * token_ms
end

redis.call('HSET', key, 'held_until', held_until, 'next_request', next_request,
  'next_token', next_token, 'reply:' .. args.worker, args.request .. ' ' .. cjson.encode(reply))
redis.call('PEXPIRE', key, FORGET_MS + math.max(math.ceil(held_until - now), 0))
return reply
