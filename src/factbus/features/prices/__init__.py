"""A tenant's own prices for models: discounts, and rates for models that no public list has."""
