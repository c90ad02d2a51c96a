-- Starts every script: its named arguments, and the time by Redis's clock in milliseconds.
-- Bulk values follow in ARGV, where they need no decoding. A script runs for one team, whose keys'
-- names are filled in. None runs once a later release has converted the data, or while
-- Redis has lost it.

local store_format = tonumber(redis.call('GET', '$FORMAT') or 0)
if store_format > $STORE_FORMAT then return redis.error_reply('NEWERFORMAT of the data') end

local args = cjson.decode(ARGV[1])
if args.expects == 'format' and store_format == 0
    or args.expects == 'archive' and redis.call('HEXISTS', '$WHOLE_ARCHIVE', 'id') == 0 then
  return redis.error_reply('EMPTIED since the caller connected')
end
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- From here on `redis.call` also notes which lasting keys have changed, for the archiver to save.
local LASTING, WRITES = $LASTING, $WRITES
local send, written = redis.call, {}

-- Returns the set of the key's unsaved parts, if it is large enough to have one.
local function note_write(key)
  if written[key] == nil then
    written[key] = false
    if LASTING[key] or LASTING[string.sub(key, 1, string.find(key, ':', #'$start' + 1, true) or 0)] then
      send('HSET', '$UNSAVED', key, clock[1] .. '.' .. clock[2])
      if '$TEAM' ~= '$DEFAULT_TEAM' then send('SADD', '$TEAMS', '$TEAM') end
      written[key] = send('EXISTS', '$UNSAVED_PARTS' .. key) == 1 and '$UNSAVED_PARTS' .. key
    end
  end
  return written[key]
end

-- After a change that no part stands for, the key is saved whole.
local function note_whole(key)
  if note_write(key) then send('UNLINK', written[key]) end
  written[key] = false
end

-- A part is a field or a member, or the place from which a string or a list has changed. One that
-- hasn't changed, or isn't there, does no harm, so a sorted set's scores are noted too.
local function note_parts(parts, reply, command, key, ...)
  local steps = {HSET = 2, HSETNX = 2, HINCRBY = 2, SETRANGE = 2, HDEL = 1, SADD = 1, SREM = 1, ZADD = 1, ZREM = 1}
  local values, step = {...}, steps[command]
  if command == 'RPUSH' then values, step = {reply - #values}, 1 end
  if not step then return string.find(command, 'EXPIRE') or note_whole(key) end
  local since = send('HGET', '$SAVED', 'last') or 0
  for i = 1, #values, step do
    send('ZADD', parts, since, '=' .. values[i])
  end
end

local redis = setmetatable({call = function(command, ...)
  local reply = send(command, ...)
  if command == 'DEL' or command == 'UNLINK' or command == 'RENAME' then
    for _, key in ipairs({...}) do note_whole(key) end
  elseif WRITES[command] and note_write((...)) then
    note_parts(written[...], reply, command, ...)
  end
  return reply
end}, {__index = redis})

local function read_hash(key)
  local flat, hash = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function append(list, value, another)
  local size = #list
  list[size + 1], list[size + 2] = value, another
end
