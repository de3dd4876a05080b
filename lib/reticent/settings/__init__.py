"""Jobs, site policies and the loader of every settings file."""
