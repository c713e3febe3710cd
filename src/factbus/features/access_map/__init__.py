"""The access map: who touched what, and where that drifts from what is permitted or declared."""
