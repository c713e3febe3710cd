"""What model calls cost, and budgets that raise a finding when it goes over a limit."""
