#!lua flags=allow-oom
-- Moves the first filed jobs into a shipment, as many as the budget has room for, and holds the
-- most that they can cost. The first job opens the shipment.
--
-- args: worker, batch, shipment, fields (for a new shipment), loaded (how many jobs it has so
--       far), and costs (in billionths of a dollar, one for each of the first filed jobs)
-- returns: how many it took | 'stale'
--@include courier

local key, filed = '$SHIPMENT' .. args.shipment, '$FILED' .. batch.id
local loaded = tonumber(redis.call('HGET', key, 'rows') or 0)
if loaded > args.loaded then return loaded - args.loaded end
if batch.state ~= 'running' then return 0 end

local money = redis.call('HMGET', batch.key, 'cost_nanos', 'reserved_spent', 'reserved_pending')
local room = (batch.budget or math.huge) - (money[1] or 0) - (money[2] or 0) - (money[3] or 0)
local indexes, held = {}, 0
for i, cost in ipairs(args.costs) do
  if held + cost > room then break end
  indexes[i], held = string.match(redis.call('LPOP', filed), '^%d+'), held + cost
end
if #indexes == 0 then return 0 end

if redis.call('SADD', '$SHIPMENTS' .. batch.id, args.shipment) == 1 then
  redis.call('HSET', key, 'format_version', $FORMAT_VERSION, unpack(args.fields))
  set(batch, 'shipments', batch.shipments + 1)
end
redis.call('SADD', '$SHIPPED' .. args.shipment, unpack(indexes))
redis.call('HINCRBY', key, 'rows', #indexes)
redis.call('HINCRBY', key, 'held', held)
redis.call('HINCRBY', batch.key, 'reserved_pending', held)
offer(batch)
return #indexes
