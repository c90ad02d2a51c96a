-- What a team has used, by month, day and model in UTC, and its monthly budget. Money is in
-- billionths of a dollar.

-- Redis's Lua has no calendar. Counting years from March puts the leap day last.
local function rfc3339(milliseconds)
  local floor = math.floor
  local seconds = floor(milliseconds / 1000)
  local days = floor(seconds / 86400) + 719468
  local era, day_of_era = floor(days / 146097), days % 146097
  local year = floor((day_of_era - floor(day_of_era / 1460) + floor(day_of_era / 36524)
    - floor(day_of_era / 146096)) / 365)
  local day_of_year = day_of_era - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * day_of_year + 2) / 153)
  return string.format('%04d-%02d-%02dT%02d:%02d:%02d.%03dZ',
    era * 400 + year + (month >= 10 and 1 or 0), (month + 2) % 12 + 1,
    day_of_year - floor((153 * month + 2) / 5) + 1,
    floor(seconds / 3600) % 24, floor(seconds / 60) % 60, seconds % 60, milliseconds % 1000)
end

local USAGE = {input_tokens = true, output_tokens = true, cost_nanos = true, unpriced = true}

local function month_key()
  return '$SPEND' .. string.sub(rfc3339(now), 1, 7)
end

-- `counters` are a batch's. Those named "by_model:<counter>:<model>" are the part of them that
-- went to another model than its own.
local function note_spend(model, counters)
  if not (counters.input_tokens or counters.unsure_nanos) then return end
  local key, day, own = month_key(), string.sub(rfc3339(now), 1, 10), {}
  local function add(counter, used_model, amount)
    if amount > 0 then
      redis.call('HINCRBY', key, day .. ' ' .. counter .. ' ' .. used_model, amount)
    end
  end
  for counter in pairs(USAGE) do own[counter] = counters[counter] or 0 end
  for name, amount in pairs(counters) do
    local counter, other = string.match(name, '^by_model:([%a_]+):(.*)')
    if counter then
      add(counter, other, amount)
      if counter ~= 'unpriced' then own[counter] = own[counter] - amount end
    end
  end
  for counter, amount in pairs(own) do add(counter, model or '', amount) end
  local spent = (counters.cost_nanos or 0) + (counters.unsure_nanos or 0)
  if spent > 0 then redis.call('HINCRBY', key, 'spent', spent) end
end

-- What is left before what running jobs hold, then the whole. Nil if the team has no budget.
local function team_budget_left()
  local budget = redis.call('HGET', '$LIMITS', 'budget')
  if budget then return budget - (redis.call('HGET', month_key(), 'spent') or 0), tonumber(budget) end
end

-- Changes when there may be money again.
local function budget_stamp()
  return month_key() .. ' ' .. (redis.call('HGET', '$LIMITS', 'budget') or '')
end

local has_holds

local function has_team_holds()
  if has_holds == nil then has_holds = redis.call('EXISTS', '$HOLDS') == 1 end
  return has_holds
end

-- Frees what a job or a remote batch holds. Returns how much that was.
local function release_team_hold(holder)
  local hold = has_team_holds() and redis.call('HGET', '$HOLDS', holder)
  if not hold then return 0 end
  local spent, pending = string.match(hold, '(%d+) (%d+)')
  redis.call('HINCRBY', '$HELD', 'reserved_spent', 0 - spent)
  redis.call('HINCRBY', '$HELD', 'reserved_pending', 0 - pending)
  redis.call('HDEL', '$HOLDS', holder)
  if redis.call('EXISTS', '$HOLDS') == 0 then redis.call('DEL', '$HELD') end
  return spent + pending
end
