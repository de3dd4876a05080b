"""Is this machine, or this site, ready? The checks only read, and `examination` runs them."""
