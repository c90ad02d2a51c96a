#!lua flags=allow-oom
-- Records which folder is the one archive, unless another already is.
--
-- args: id, location, replace
-- returns: 'registered' | 'another'

local current = redis.call('HGET', '$ARCHIVE', 'id')
if current and current ~= args.id and not args.replace then return 'another' end
redis.call('HSET', '$ARCHIVE', 'id', args.id, 'location', args.location)
return 'registered'
