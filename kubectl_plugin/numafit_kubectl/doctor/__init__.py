"""`doctor`: what is wrong with an installation, and the fix for each fault."""
