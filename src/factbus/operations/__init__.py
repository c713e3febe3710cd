"""What the stateful modules share: lifecycles, commands that are safe to repeat, and deadlines."""
