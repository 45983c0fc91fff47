"""Takes one sample of a command or a function, in a process of its own."""
