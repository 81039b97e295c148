"""What a rule implements, and what it answers with."""
