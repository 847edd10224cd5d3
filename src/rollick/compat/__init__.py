"""Other tools' flags and files, translated to settings and nothing more."""
