-- A subscriber group, named by args.group. Redis's own groups can't hold an event that was
-- trimmed or read from the archive, so a group keeps a copy of each until it is acknowledged.

local group = {
  key = '$GROUP' .. args.group,
  events = '$GROUP_EVENTS' .. args.group,
  tries = '$GROUP_TRIES' .. args.group,
  due = '$GROUP_DUE' .. args.group,
  aside = '$GROUP_ASIDE' .. args.group,
}

-- True if the group was deleted since this member joined, even if its name is in use again.
local function is_gone()
  return redis.call('HGET', group.key, 'life') ~= args.life
end

local function read_tries(position)
  local stored = redis.call('HGET', group.tries, position)
  return stored and cjson.decode(stored)
end

local function schedule(position, tries, due)
  redis.call('HSET', group.tries, position, cjson.encode(tries))
  redis.call('ZADD', group.due, due, position)
end

local function set_aside(position, tries)
  redis.call('HSET', group.tries, position, cjson.encode(tries))
  redis.call('ZREM', group.due, position)
  redis.call('ZADD', group.aside, now, position)
end

local function forget(position)
  redis.call('HDEL', group.events, position)
  redis.call('HDEL', group.tries, position)
  redis.call('ZREM', group.due, position)
  redis.call('ZREM', group.aside, position)
end
