-- The one place that builds the record of a job or a batch, and publishes it as a CloudEvent.
--@include batch
--@include steps

local NO_USAGE = '{"input_tokens":0,"output_tokens":0,"cost_usd":0.0}'

-- JSON is joined as text, since cjson would round numbers and take an empty list for an object.
local function extended(object, fields)
  return string.sub(object, 1, -2) .. ',' .. fields .. '}'
end

local function job_id(batch, index)
  return batch.single and batch.id or batch.id .. '.' .. index
end

-- Every batch is routed by a model, even one that calls none.
local function model_called(batch)
  return not batch.no_model and batch.model
end

local function shared_fields(batch, model)
  return '"batch_id":"' .. batch.id .. '","kind":"' .. batch.kind .. '","model":'
    .. cjson.encode(model or cjson.null)
    .. (batch.submitted_by and ',"submitted_by":' .. cjson.encode(batch.submitted_by) or '')
    .. ',"format_version":$FORMAT_VERSION'
end

-- An ending has a status, the attempts made and maybe another model than the batch's, and as JSON
-- the job's own fields, its error and its usage.
local function job_record(batch, index, ending)
  batch.shared_fields = batch.shared_fields or shared_fields(batch, model_called(batch))
  local shared = ending.model and shared_fields(batch, ending.model) or batch.shared_fields
  return string.sub(ending.fields, 1, -2) .. ',"status":"' .. ending.status .. '","error":'
    .. (ending.error or 'null') .. ',"usage":' .. (ending.usage or NO_USAGE) .. ',"attempts":'
    .. (ending.attempts or '1') .. ',"job_id":"' .. job_id(batch, index) .. '",' .. shared .. '}'
end

local function usage_json(usage)
  local cost = usage.unpriced and 'null' or string.format('%.9f', (usage.cost_nanos or 0) / 1e9)
  return string.format('{"input_tokens":%d,"output_tokens":%d,"cost_usd":%s}',
    usage.input_tokens or 0, usage.output_tokens or 0, cost)
end

-- An ending that no worker reports. An input's first line holds the job's own fields.
local function unreported(batch, index, status, error_json, attempts)
  local input = redis.call('HGET', '$INPUTS' .. batch.id, index) or '{"id":""}'
  local fields = extended(string.match(input, '^[^\n]*'), '"summary":[]')
  local ending = {status = status, fields = fields, error = error_json, attempts = attempts or 0}
  local header = read_step_header(batch, index)
  if header then
    ending.fields = extended(fields, '"timeline":' .. timeline_of(batch, index, header))
    ending.usage = usage_json(usage_of_all_attempts(header))
    ending.attempts = ending.attempts + (header.forgiven or 0)
  end
  if is_erased(batch, index) then
    ending.error = '$ERASED'
    -- It was left out as it was submitted.
    if string.find(input, '^{"erased":true,"erasure"') then ending.status = 'skipped' end
  end
  return ending
end

local event_time

-- Returns its position.
local function add_event(id, source, event_type, subject, data)
  event_time = event_time or rfc3339(now)
  return send('XADD', '$TOPIC', '*', 'event',
    '{"specversion":"1.0","id":"' .. id .. '","source":"' .. source .. '","type":"jobmill.'
    .. event_type .. '","subject":"' .. subject .. '","time":"' .. event_time
    .. '","datacontenttype":"application/json","data":' .. data .. '}')
end

-- The id tells apart the rounds of a retried job, and two lives of one idempotency key.
local function publish(batch, event_type, subject, data)
  batch.life = batch.life or string.format('%.0f-%d', batch.created_at, batch.round)
  batch.last_position = add_event(subject .. '-' .. batch.life, '/jobmill', event_type, subject, data)
end

local function batch_record(batch)
  local stored = read_hash(batch.key)
  local function number(name) return tonumber(stored[name] or 0) end
  local data = {
    format_version = $FORMAT_VERSION,
    batch_id = batch.id,
    kind = batch.kind,
    name = stored.name or '',
    model = model_called(batch) or cjson.null,
    prompt_version = stored.prompt_version or cjson.null,
    created_at = rfc3339(batch.created_at),
    finished_at = rfc3339(now),
    round = batch.round,
    submitted_by = stored.submitted_by,
    counts = {
      total = batch.total, succeeded = batch.succeeded, failed = batch.failed,
      skipped = batch.skipped, cancelled = batch.cancelled,
      cached = number('cached'), flagged = number('flagged'),
    },
    usage = {
      input_tokens = number('input_tokens'),
      output_tokens = number('output_tokens'),
      cost_usd = number('unpriced') == 0 and number('cost_nanos') / 1e9 or cjson.null,
    },
  }
  if stored.goal then
    local goal = cjson.decode(stored.goal)
    local mean = batch.succeeded > 0 and number('figure:' .. goal.figure) / batch.succeeded / 1e6
    local least_name, mean_name, met_name = unpack(goal.names)
    data[least_name] = goal.at_least
    data[mean_name] = mean and math.floor(mean * 10 + 0.5) / 10 or cjson.null
    data[met_name] = mean and mean >= goal.at_least and batch.failed == 0 and not batch.was_cancelled
    for _, margin in ipairs(goal.margins or {}) do
      if number('figure:' .. margin) < 0 then data[met_name] = false end
    end
  end
  local record = cjson.encode(data)
  return stored.metadata and extended(record, '"metadata":' .. stored.metadata) or record
end
