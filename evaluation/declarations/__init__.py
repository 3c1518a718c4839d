"""What a study declares besides its runs: its question, its views, and what it needs."""
