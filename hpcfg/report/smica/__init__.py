"""What a SMICA campaign publishes."""
