"""Sample threads where they make memory grow: at page faults, or when the resident size rises."""
