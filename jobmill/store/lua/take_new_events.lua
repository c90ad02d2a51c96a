#!lua flags=allow-oom
-- Moves a group's cursor, and gives a member the events that it found on the way.
--
-- args: group, life, member, lease_ms, after (the cursor that it read from), cursor, passed,
--       missed (events that neither topic nor archive had)
-- bulk: position, event, ...
-- returns: 'taken' | 'moved' if another member was first
--@include group

local stored = redis.call('HMGET', group.key, 'cursor', 'moved_by')
if is_gone() then return 'moved' end
if stored[1] == args.cursor and stored[2] == args.member then return 'taken' end
if stored[1] ~= args.after then return 'moved' end

redis.call('HSET', group.key, 'cursor', args.cursor, 'passed', args.passed, 'moved_by', args.member)
if args.missed > 0 then redis.call('HINCRBY', group.key, 'missed', args.missed) end
for i = 2, #ARGV, 2 do
  redis.call('HSET', group.events, ARGV[i], ARGV[i + 1])
  schedule(ARGV[i], {failures = 0, member = args.member}, now + args.lease_ms)
end
return 'taken'
