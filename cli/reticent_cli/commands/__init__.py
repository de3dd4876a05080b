"""One module for each command or group of commands: its flags, and what it prints."""
