"""The steps of a SMICA campaign, for simulation studies, observed maps and published band powers."""
