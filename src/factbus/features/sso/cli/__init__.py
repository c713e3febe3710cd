"""`factbus login` and `factbus logout`."""
