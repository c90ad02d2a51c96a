-- Filling Celery's queues. Doing it inside the script that makes work ready means that no
-- crash can fall between the two, and that producers need no Celery.
--@include batch
--@include at_provider
--@include rotation

local FIRST_SLICE = 32  -- Until a worker has said what it has room for.
local WINDOW_PER_WORKER = 6
local MOST_FILED = 100000  -- Two full files. A filed request is a second copy of its text.

-- The counter alone would repeat after Redis has lost its latest writes, or all of them.
local function new_token()
  return string.format('%.0f%07d', now, redis.call('INCR', '$LAST_TOKEN'))
end

-- A task in Celery's message protocol 2, as its Redis transport stores it.
local function celery_message(token, batch, indexes, urgent)
  local id = batch.id .. '/' .. token
  local task_args = '["' .. token .. '","' .. batch.id .. '",[' .. table.concat(indexes, ',')
    .. '],' .. tostring(urgent) .. ',"$TEAM"]'
  return cjson.encode({
    body = '[' .. task_args .. ',{},{}]',
    ['content-type'] = 'application/json',
    ['content-encoding'] = 'utf-8',
    headers = {lang = 'py', task = 'jobmill.run_slice', id = id},
    properties = {
      correlation_id = id,
      delivery_tag = id,
      delivery_info = {exchange = '', routing_key = '$QUEUE' .. batch.route},
    },
  })
end

-- Takes jobs that were handed back and are due by `due`, then ones that never ran.
local function take_jobs(batch, most, due)
  local waiting = '$WAITING' .. batch.id
  local indexes = redis.call('ZRANGEBYSCORE', waiting, '-inf', due, 'LIMIT', 0, most)
  if #indexes > 0 then redis.call('ZREM', waiting, unpack(indexes)) end
  local stop = math.min(batch.total, batch.dispatched + most - #indexes)
  for index = batch.dispatched, stop - 1 do indexes[#indexes + 1] = string.format('%d', index) end
  if stop > batch.dispatched then set(batch, 'dispatched', stop) end
  return indexes
end

local function has_due_jobs(batch)
  if batch.provider_batch then
    -- An answer is paid for, so like a call in flight it outlasts a pause or a cancel.
    if redis.call('EXISTS', '$ANSWERED' .. batch.id) == 1 then return true end
    if redis.call('LLEN', '$FILED' .. batch.id) >= MOST_FILED then return false end
  end
  if batch.state ~= 'running' or batch.blocked then return false end
  -- A session has one job out at a time, and none passes one that was handed back.
  local held = batch.session and redis.call('ZCARD', '$WAITING' .. batch.id) or 0
  if batch.session then
    local ended = batch.succeeded + batch.failed + batch.skipped + batch.cancelled
    if batch.dispatched > ended + held then return false end
  end
  if batch.dispatched < batch.total and held == 0 then return true end
  local due = redis.call('ZRANGE', '$WAITING' .. batch.id, 0, 0, 'WITHSCORES')[2]
  if not due then return false end
  if tonumber(due) <= now then return true end
  redis.call('ZADD', '$WAKEUPS', due, batch.id)
  return false
end

local function fleet_size(route)
  return math.max(redis.call('SCARD', '$SERVING' .. route), 1)
end

-- Workers pop from the right, so that is where an urgent slice goes.
local function send_slice(batch, urgent)
  local size = batch.session and 1 or math.min(
    tonumber(redis.call('GET', '$SLICE_SIZE' .. batch.route) or FIRST_SLICE),
    math.ceil(batch.total / (2 * fleet_size(batch.route))))
  local indexes = batch.provider_batch and redis.call('LPOP', '$ANSWERED' .. batch.id, size)
    or take_jobs(batch, size, now)
  local token = new_token()
  local message = celery_message(token, batch, indexes, urgent)
  redis.call('HSET', '$SLICE' .. token, 'batch', batch.id, 'message', message)
  redis.call('SADD', '$SLICE_JOBS' .. token, unpack(indexes))
  redis.call('ZADD', '$UNCLAIMED' .. batch.route, now, token)
  redis.call(urgent and 'RPUSH' or 'LPUSH', '$QUEUE' .. batch.route, message)
end

local function window_room(route, windows)
  return windows * WINDOW_PER_WORKER * fleet_size(route) - redis.call('ZCARD', '$UNCLAIMED' .. route)
end

local function join_rotation(batch)
  if not batch.rotating and has_due_jobs(batch) then
    set(batch, 'rotating', 1)
    redis.call('RPUSH', rotation(batch.route, batch.priority), batch.id)
  end
end

-- Tops up the window with a slice from each waiting batch in turn.
local function dispatch(route)
  local room = window_room(route, 1)
  for _ = 1, 64 do
    local id = room > 0 and next_in_rotation(route)
    if not id then return end
    local batch, problem = load_batch(id)
    if problem == 'newer_format' then redis.call('RPUSH', rotation(route), id) end
    if batch then
      set(batch, 'rotating', false)
      if has_due_jobs(batch) then
        send_slice(batch, false)
        room = room - 1
        join_rotation(batch)
      end
    end
  end
end

-- Call whenever a batch may have gained jobs to run. A newcomer's first slice goes ahead of
-- the backlog.
local function offer(batch)
  if batch.dispatched == 0 and not batch.rotating and has_due_jobs(batch)
      and may_go_ahead(batch) and window_room(batch.route, 2) > 0 then
    send_slice(batch, true)
  end
  join_rotation(batch)
  dispatch(batch.route)
end

local function hand_back(batch, index, delay)
  redis.call('ZADD', '$WAITING' .. batch.id, delay > 0 and now + delay or index, index)
end

-- For a job that its slice never saw through.
local function put_back(batch, index, delay)
  if batch.provider_batch and redis.call('HEXISTS', '$ANSWERS' .. batch.id, index) == 1 then
    redis.call('LPUSH', '$ANSWERED' .. batch.id, index)
  else
    hand_back(batch, index, delay or 0)
  end
end

local function drop_slice(batch, token)
  redis.call('DEL', '$SLICE' .. token, '$SLICE_JOBS' .. token)
  redis.call('ZREM', '$UNCLAIMED' .. batch.route, token)
  redis.call('ZREM', '$LEASES', token)
end

local function dissolve_slice(batch, token, delay)
  for _, index in ipairs(redis.call('SMEMBERS', '$SLICE_JOBS' .. token)) do
    put_back(batch, index, delay)
  end
  drop_slice(batch, token)
end

-- Takes a batch's unclaimed slices out of the window, which holds only a few for each worker.
local function recall_slices(batch)
  for _, token in ipairs(redis.call('ZRANGE', '$UNCLAIMED' .. batch.route, 0, -1)) do
    local slice = redis.call('HMGET', '$SLICE' .. token, 'batch', 'message')
    if slice[1] == batch.id then
      redis.call('LREM', '$QUEUE' .. batch.route, 0, slice[2])
      dissolve_slice(batch, token)
    end
  end
end

-- A session's batches and single jobs line up, and only the first is ever dispatched.
local function queue_turn(batch)
  if redis.call('RPUSH', '$SESSION_QUEUE' .. batch.session, batch.id) > 1 then
    set(batch, 'blocked', 1)
  end
end
