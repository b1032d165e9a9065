"""Code that every layer uses: configs, problems, metrics, files and processes."""
