"""`map`: gives each target the structure that its mapping asks for."""
