#!lua flags=allow-oom
-- Gives a member the events that are due again: retries, and those of members that have died.
-- A member handles its events in order, so its death counts against the first of them only.
--
-- args: group, life, member, lease_ms, most, most_failures (nil if no event can kill a member)
-- returns: {'gone'} | {'taken', cursor, passed, how many events the group keeps, their bytes,
--          ms until the next is due, ms until the last is, then position, failures, event, ...}
--@include group
--@include topic

local SEEN_EVERY_MS = 10000
local MOST_LOOKED_AT = 500 -- more than a member holds, so that its first event is among them

local function blame_the_dead(due)
  local blamed = {}
  for _, position in ipairs(due) do
    local tries = read_tries(position)
    local member = tries.member
    if member then
      tries.member = nil
      if not blamed[member] then
        blamed[member] = true
        tries.failures, tries.error = tries.failures + 1, 'The subscriber died while handling it.'
      end
      if tries.failures >= args.most_failures then
        dead_letter(position, tries)
      else
        schedule(position, tries, now)
      end
    end
  end
end

local function read_due()
  local due = redis.call('ZRANGE', group.due, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_LOOKED_AT)
  table.sort(due, function(a, b) return not is_at_or_after(a, b) end)
  return due
end

local function wait_for(command, from, to)
  local due = redis.call(command, group.due, from, to, 'WITHSCORES', 'LIMIT', 0, 1)[2]
  return due and math.max(due - now, 0) or -1
end

if is_gone() then return {'gone'} end
if tonumber(redis.call('ZSCORE', '$GROUPS', args.group) or 0) < now - SEEN_EVERY_MS then
  redis.call('ZADD', '$GROUPS', now, args.group)
end

local due = read_due()
if args.most_failures and #due > 0 then
  blame_the_dead(due)
  due = read_due()
end
local place = redis.call('HMGET', group.key, 'cursor', 'passed', 'kept_bytes')
local reply = {'taken', place[1], place[2], redis.call('HLEN', group.events),
  tonumber(place[3] or 0),
  wait_for('ZRANGEBYSCORE', '-inf', '(+inf'), wait_for('ZREVRANGEBYSCORE', '(+inf', '-inf')}
local bytes = 0
for i = 1, math.min(#due, args.most) do
  local tries = read_tries(due[i])
  tries.member = args.member
  schedule(due[i], tries, now + args.lease_ms)
  table.insert(reply, due[i])
  table.insert(reply, tries.failures)
  table.insert(reply, redis.call('HGET', group.events, due[i]))
  bytes = bytes + #reply[#reply]
  if bytes >= $REPLY_BYTES then break end
end
return reply
