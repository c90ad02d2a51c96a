-- Writes a whole session. Replacing one takes the lock from a turn that is running, whose commit
-- then ends it as cancelled. Turns that are waiting will run on what was imported.
--
-- args: session, request (the same on a replay), replace
-- bulk: the number of values in the hash's flat list, that list, then the history's turns
-- returns: 'imported' | 'exists' | 'newer_format'

local key, history = '$SESSION' .. args.session, '$SESSION_TURNS' .. args.session
local version, request = unpack(redis.call('HMGET', key, 'format_version', 'import'))
if request == args.request then return 'imported' end
if tonumber(version or 0) > $FORMAT_VERSION then return 'newer_format' end
if not args.replace and redis.call('EXISTS', key, '$SESSION_QUEUE' .. args.session) > 0 then
  return 'exists'
end

local first_turn = 3 + ARGV[2]
redis.call('UNLINK', key, history, '$SESSION_KEYS' .. args.session)
redis.call('HSET', key, 'import', args.request, unpack(ARGV, 3, first_turn - 1))
-- Lua's stack takes only some thousands of values at once.
for from = first_turn, #ARGV, 1000 do
  redis.call('RPUSH', history, unpack(ARGV, from, math.min(from + 999, #ARGV)))
end
redis.call('ZADD', '$SESSIONS', now, args.session)
return 'imported'
