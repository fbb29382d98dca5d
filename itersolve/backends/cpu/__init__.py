"""The CPU back end: one compiled function a stage, run in chunks of rows by one thread or several."""
