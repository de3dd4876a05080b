"""Tables under a public schema: reading them, and the small model that learns their label."""
