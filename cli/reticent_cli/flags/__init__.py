"""The flags that several commands share, and what they select."""
