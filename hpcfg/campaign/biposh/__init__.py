"""The steps of a BipoSH campaign."""
