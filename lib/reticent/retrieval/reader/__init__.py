"""The models that answer a question from retrieved passages."""
