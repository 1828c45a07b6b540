"""What a run's records say of each variant, before any two are compared."""
