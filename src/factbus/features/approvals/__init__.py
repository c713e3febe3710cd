"""Human sign-off: requests, the policies that set their terms, and decisions."""
