"""No release without evidence."""
