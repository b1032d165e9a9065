"""General utilities: errors, atomic writes, SQLite, progress bars, devices and threads."""
