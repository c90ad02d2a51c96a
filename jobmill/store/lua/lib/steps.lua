-- A job's recorded steps. In its batch's hash, `<index>` holds their header and `<index>:<n>` the
-- step n, counted from 0. A step's first line is its entry in the job's timeline.
--
-- The header has count, writes, token and usage (of the attempt that wrote last), has_agent and
-- failed_at (how many steps there were when the job last failed). Since that failure, it also
-- counts earlier_usage (of the other attempts) and forgiven (crashes that the job has got past).
--@include batch

local function read_step_header(batch, index)
  local stored = batch.has_steps and redis.call('HGET', '$STEPS' .. batch.id, index)
  return stored and cjson.decode(stored)
end

local function usage_of_all_attempts(header)
  local total = {}
  for _, usage in ipairs({header.usage or {}, header.earlier_usage}) do
    for name, amount in pairs(usage) do total[name] = (total[name] or 0) + amount end
  end
  return total
end

local function timeline_of(batch, index, header)
  local entries = {}
  for number = 0, header.count - 1 do
    local step = redis.call('HGET', '$STEPS' .. batch.id, index .. ':' .. number)
    entries[#entries + 1] = string.match(step, '^[^\n]+')
  end
  return '[' .. table.concat(entries, ',') .. ']'
end

-- A commit reports its attempt's usage. For an attempt that died, this does. Whatever more it
-- held of a budget may have been billed too.
local function count_lost_usage(batch, index, token, held)
  local header = read_step_header(batch, index)
  local usage = header and header.token == token and header.usage or {}
  for name, amount in pairs(usage) do count(batch, name, amount) end
  local unsure = held - (usage.cost_nanos or 0) - (usage.unsure_nanos or 0)
  if unsure > 0 then count(batch, 'unsure_nanos', unsure) end
end

-- A failed agent keeps its steps, so that a retry knows which tools have run.
local function close_steps(batch, index, has_failed)
  local key, header = '$STEPS' .. batch.id, read_step_header(batch, index)
  if not header then return end
  if has_failed and header.has_agent then
    header.failed_at, header.usage, header.earlier_usage, header.forgiven = header.count, {}, {}, 0
    redis.call('HSET', key, index, cjson.encode(header))
  else
    for number = 0, header.count - 1 do redis.call('HDEL', key, index .. ':' .. number) end
    redis.call('HDEL', key, index)
  end
end
