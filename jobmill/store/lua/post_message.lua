#!lua flags=allow-oom
-- Puts a message in the outbox, unless one with its id is there or has been sent.
--
-- args: id, ms (for how long it is kept), listed (how many the list of those posted holds)
-- bulk: the message, and its entry for that list
-- returns: 1 if it has yet to be sent, or else 0

if redis.call('SET', '$MESSAGE' .. args.id, ARGV[2], 'NX', 'PX', args.ms) then
  redis.call('ZADD', '$OUTBOX', now / 1000, args.id)
  redis.call('LPUSH', '$POSTED', ARGV[3])
  redis.call('LTRIM', '$POSTED', 0, args.listed - 1)
end
return redis.call('ZSCORE', '$OUTBOX', args.id) and 1 or 0
