"""The Mem0 Platform.

- `store`: the adapter. `routes`: classifying its calls.
- `reads`: the copies that the API can be asked for by user or by id. `asking`: the requests behind them.
- `feed_reads`: the copies that are only in a list of everybody's rows. `feeds`: indexing such a list.
  `ranks`: paging through one while it changes.
"""
