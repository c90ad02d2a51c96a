-- Reading and writing a batch's hash. A single job is a batch of one.
--@include spend

local TEXTS = {
  'kind', 'model', 'state', 'sealed', 'single', 'session', 'blocked', 'rotating', 'cache',
  'crashed', 'was_cancelled', 'budget', 'provider_batch', 'route', 'needs', 'priority', 'follow_ups',
  'submitted_by', 'provider', 'code', 'has_steps', 'failed_inputs', 'has_erased', 'root', 'has_deferrals',
  'restored', 'runs_at', 'no_model',
}
local NUMBERS = {
  'format_version', 'created_at', 'round', 'total', 'dispatched', 'running', 'retry_left',
  'succeeded', 'failed', 'skipped', 'cancelled', 'cached',
  'remote_batches',  -- those that are open
  'input_bytes', 'known_bytes', 'record_bytes', 'expected',
  'pages_packed', 'pages_evicted', 'failed_evicted',
}
local FIELDS = {unpack(TEXTS)}
for _, name in ipairs(NUMBERS) do FIELDS[#FIELDS + 1] = name end

local NOT_IN_TOTALS = {running = true, input_bytes = true, known_bytes = true, record_bytes = true}

local batches = {}

-- Returns the batch, or nil and 'missing' or 'newer_format'.
local function load_batch(id)
  if batches[id] then return batches[id] end
  local values = redis.call('HMGET', '$BATCH' .. id, unpack(FIELDS))
  local batch = {id = id, key = '$BATCH' .. id, unsaved = {}, records = {}, spent_inputs = {}}
  for i, name in ipairs(FIELDS) do
    batch[name] = i <= #TEXTS and values[i] or i > #TEXTS and (tonumber(values[i] or 0) or 0)
  end
  if batch.format_version > $STORE_FORMAT then return nil, 'newer_format' end
  if not batch.kind then return nil, 'missing' end
  batch.route = batch.route or batch.kind
  batches[id] = batch
  return batch
end

-- `false` deletes the field.
local function set(batch, name, value)
  batch[name] = value
  if value then
    redis.call('HSET', batch.key, name, value)
  else
    redis.call('HDEL', batch.key, name)
  end
end

-- Counters are written once for a whole call, by save_counters.
local function count(batch, name, amount)
  if batch[name] then batch[name] = batch[name] + amount end
  batch.unsaved[name] = (batch.unsaved[name] or 0) + amount
end

-- See budget.lua. A root that has left Redis mustn't come back as a hash of counters.
local function count_for_budget(batch, name, amount)
  local key = '$BATCH' .. (batch.root or batch.id)
  if amount ~= 0 and redis.call('EXISTS', key) == 1 then redis.call('HINCRBY', key, name, amount) end
end

local function save_counters(batch)
  if batch.root then
    local spent = (batch.unsaved.cost_nanos or 0) + (batch.unsaved.unsure_nanos or 0)
    count_for_budget(batch, 'others_nanos', spent)
  end
  note_spend(batch.model, batch.unsaved)
  for name, amount in pairs(batch.unsaved) do
    if amount ~= 0 and not string.find(name, '^by_model:') then
      redis.call('HINCRBY', batch.key, name, amount)
    end
    if amount > 0 and not NOT_IN_TOTALS[name] and not string.find(name, ':', 1, true) then
      redis.call('HINCRBY', '$TOTALS', batch.kind .. ':' .. name, amount)
    end
  end
  batch.unsaved = {}
end

-- Like its counters, a batch's new records are written once for a whole call.
local function save_records(batch)
  if #batch.records == 0 then return end
  redis.call('HSET', '$RESULTS' .. batch.id, unpack(batch.records))
  if #batch.spent_inputs > 0 then redis.call('HDEL', '$INPUTS' .. batch.id, unpack(batch.spent_inputs)) end
  batch.records, batch.spent_inputs = {}, {}
end

-- A record may have left Redis, but only once its input has.
local function has_ended(batch, index)
  save_records(batch)
  return redis.call('HEXISTS', '$INPUTS' .. batch.id, index) == 0
    or redis.call('HEXISTS', '$RESULTS' .. batch.id, index) == 1
end

local function is_erased(batch, index)
  local input = batch.has_erased and redis.call('HGET', '$INPUTS' .. batch.id, index)
  return input and string.find(input, '^{"erased":true')
end

-- `fields` is a flat list of names and values.
local function create_batch(id, fields)
  redis.call('HSET', '$BATCH' .. id, 'format_version', $STORE_FORMAT, 'state', 'running',
    'created_at', now, unpack(fields))
  redis.call('ZADD', '$UNFINISHED', now, id)
  local batch = load_batch(id)
  if not batch.single then redis.call('ZADD', '$BATCHES', now, id) end
  return batch
end
