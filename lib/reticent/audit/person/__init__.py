"""What the attack on each person asks: whose secrets, in which contexts, and against which decoys."""
