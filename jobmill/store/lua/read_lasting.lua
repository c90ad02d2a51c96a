#!lua flags=allow-oom
-- Reads lasting keys as they are at one moment, and numbers the file that will hold them. Unsaved
-- keys that end in the same id come along, so that no file has half of a session's or a group's
-- change. Of a large key that the archive has whole, only the unsaved parts are read.
--
-- args: keys, only_unsaved, prefixes (of lasting keys), large_bytes
-- returns: {the file's number, how many of the keys are done,
--           {key, the mark of its change or '', type, expiry, values, and for parts what they
--            replace: the fields or members that are gone, or a string's or list's place}...}

local READERS = {
  string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'},
}
local PART_READERS = {hash = 'HGET', set = 'SISMEMBER', zset = 'ZSCORE'}

local last = redis.call('HGET', '$SAVED', 'last') or 0
local entries, is_read, bytes = {}, {}, 0

local function read_whole(key, key_type)
  local reader = READERS[key_type]
  local values = reader and redis.call(reader[1], key, unpack(reader, 2)) or {}
  return key_type == 'string' and {values} or values
end

local function read_parts(key, key_type, parts)
  local names = redis.call('ZRANGE', parts, '-inf', '(inf', 'BYSCORE')
  local values, gone = {}, {}
  if PART_READERS[key_type] then
    for _, name in ipairs(names) do
      name = string.sub(name, 2)
      local value = redis.call(PART_READERS[key_type], key, name)
      if not value or value == 0 then append(gone, name) else append(values, name, value ~= 1 and value or nil) end
    end
    return values, gone
  end
  local place = redis.call(key_type == 'list' and 'LLEN' or 'STRLEN', key)
  for _, name in ipairs(names) do place = math.min(place, string.sub(name, 2)) end
  if key_type == 'list' then return redis.call('LRANGE', key, place, -1), place end
  return {redis.call('GETRANGE', key, place, -1)}, place
end

local function read(key, only_unsaved)
  local mark = not is_read[key] and redis.call('HGET', '$UNSAVED', key)
  if is_read[key] or only_unsaved and not mark then return end
  local key_type, ttl, parts = redis.call('TYPE', key).ok, redis.call('PTTL', key), '$UNSAVED_PARTS' .. key
  local is_kept, needs_whole = unpack(redis.call('ZMSCORE', parts, 'kept', 'whole'))
  local has_copy, size, values, replaced = is_kept and not needs_whole, 0
  if only_unsaved and has_copy and key_type ~= 'none' then
    values, replaced = read_parts(key, key_type, parts)
  else
    values = read_whole(key, key_type)
  end
  for _, value in ipairs(values) do size = size + #value end
  if not replaced and size < args.large_bytes then
    if is_kept then redis.call('UNLINK', parts) end
  elseif not has_copy then
    -- Until this copy is in the archive, parts would have nothing to be applied to.
    redis.call('ZADD', parts, 'inf', 'kept', last, 'whole')
  end
  if ttl > 0 then redis.call('PEXPIRE', parts, ttl) end
  bytes, is_read[key] = bytes + size, true
  append(entries, {key, mark or '', key_type, ttl > 0 and now + ttl or 0, values, replaced})
end

local done = 0
while done < #args.keys and bytes < $PAGE_BYTES do
  done = done + 1
  local key = args.keys[done]
  read(key, args.only_unsaved)
  local id = string.match(string.sub(key, #'$start' + 1), ':(.*)')
  if id then
    local others = {}
    for i, prefix in ipairs(args.prefixes) do others[i] = prefix .. id end
    for i, mark in ipairs(redis.call('HMGET', '$UNSAVED', unpack(others))) do
      if mark then read(others[i], args.only_unsaved) end
    end
  end
end

-- By the clock, so that numbers also rise from one Redis to the one that replaces it.
local number = math.max(now * 1000, last + 1)
redis.call('HSET', '$SAVED', 'last', string.format('%.0f', number))
redis.call('HSETNX', '$SAVED', 'first', string.format('%.0f', number))
return {number, done, unpack(entries)}
