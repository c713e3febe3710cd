"""The commands `subscriptions`, `deliveries` and `listen`."""
