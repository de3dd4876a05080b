"""Training one round on several devices of one silo, on one machine or more."""
