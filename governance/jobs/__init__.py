"""Work that runs in the background: scheduled rechecks, replicas' purges and webhooks."""
