"""`rollick report`: reading runs, comparing them, and writing the page."""
