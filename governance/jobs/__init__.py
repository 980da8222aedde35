"""Background work: the watch's `rechecks`, the `replica_poller` and `webhooks`."""
