#!lua flags=allow-oom
-- Records that a file of lasting keys is in the archive, or that a base is complete there.
--
-- args: number (as text), bytes, is_base
-- bulk: each key in the file that was unsaved, and the mark that it had
-- returns: 'noted' | 'outdated' (a later base has replaced it, so it must be removed)

if tonumber(args.number) < tonumber(redis.call('HGET', '$SAVED', 'base') or 0) then return 'outdated' end
if args.is_base then
  redis.call('HSET', '$SAVED', 'base', args.number, 'base_bytes', args.bytes, 'bytes', 0)
else
  redis.call('HINCRBY', '$SAVED', 'bytes', args.bytes)
end
for i = 2, #ARGV, 2 do
  if redis.call('HGET', '$UNSAVED', ARGV[i]) == ARGV[i + 1] then redis.call('HDEL', '$UNSAVED', ARGV[i]) end
  redis.call('ZREMRANGEBYSCORE', '$UNSAVED_PARTS' .. ARGV[i], '-inf', '(' .. args.number)
end
return 'noted'
