#!lua flags=allow-oom
-- Hands back a share of a shipment's unanswered jobs. With the last of them, it frees the
-- shipment's share of the budget and forgets it.
--
-- args: worker, batch, shipment
-- returns: 'more' (call again) | 'done' | 'stale'
-- events: batch.finished, if the shipment was all that was left
--@include courier

local SHARE = 1000

local key = '$SHIPMENT' .. args.shipment
local more = bring_back(batch, redis.call('SPOP', '$SHIPPED' .. args.shipment, SHARE)) == SHARE
if not more and redis.call('SREM', '$SHIPMENTS' .. batch.id, args.shipment) == 1 then
  redis.call('HINCRBY', batch.key, 'reserved_pending', 0 - redis.call('HGET', key, 'held'))
  redis.call('DEL', key)
  set(batch, 'shipments', batch.shipments - 1)
end
settle(batch)
return more and 'more' or 'done'
