"""Shows results in a terminal, as Markdown, JSON or HTML, and in alerts. It decides nothing."""
