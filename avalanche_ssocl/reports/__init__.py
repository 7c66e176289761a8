"""Tables and figures from result files. No torch."""
