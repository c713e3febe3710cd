"""`factbus spend` and `factbus budgets`."""
