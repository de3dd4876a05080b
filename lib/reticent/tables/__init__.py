"""Tables under a public schema: drafting the schema, and the small model that learns their label."""
