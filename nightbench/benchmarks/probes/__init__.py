"""Scripts that measure more than time, beside a function in the team's interpreter."""
