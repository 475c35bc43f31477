"""Measures tables that gain and lose keys while they are served."""
