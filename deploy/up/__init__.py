"""`make up`, `make down` and `make images`. Not shipped."""
