"""Files that are each one document: PDF, Word, HTML, Markdown and plain text."""
