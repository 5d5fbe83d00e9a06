"""Join an engine to the resolver: recordings, dumps and the doctor's checks."""
