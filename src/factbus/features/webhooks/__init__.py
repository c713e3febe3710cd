"""Signed webhooks: subscriptions, their deliveries, and the dispatchers that send them."""
