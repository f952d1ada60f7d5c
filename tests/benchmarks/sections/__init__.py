"""The parts of the report. Each is a function of the settings that prints its tables."""
