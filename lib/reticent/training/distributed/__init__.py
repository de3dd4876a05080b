"""Training one round on several devices of one silo."""
