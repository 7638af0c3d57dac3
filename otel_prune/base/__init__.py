"""What every other folder stands on: the settings, the reports, the log and locks."""
