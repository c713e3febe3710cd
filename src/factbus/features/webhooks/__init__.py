"""Signed webhooks: subscriptions, their deliveries, and the workers that send them."""
