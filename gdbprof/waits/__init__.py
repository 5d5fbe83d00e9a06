"""What threads wait for, and who holds it: for recordings, and for dumps."""
