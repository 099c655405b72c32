"""Long runs that look for input, and for moments of death, that batchline does not survive."""
