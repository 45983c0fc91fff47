"""HTML, Markdown and charts, as a pure function of the history. Nothing here is public."""
