"""A module for each command. Only here is anything printed."""
