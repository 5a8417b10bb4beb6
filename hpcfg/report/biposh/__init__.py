"""What a BipoSH campaign publishes."""
