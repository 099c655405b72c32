"""Pure functions from seed, epoch, step and rank to rows."""
