#!lua flags=allow-oom
-- Records how far a shipment has come.
--
-- args: worker, batch, shipment, fields (a flat list)
-- returns: the batch's state | 'stale'
--@include courier

redis.call('HSET', '$SHIPMENT' .. args.shipment, unpack(args.fields))
return batch.state
