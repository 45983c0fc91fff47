"""The team's own benchmarks. The settings file and the commands are the public interface."""
