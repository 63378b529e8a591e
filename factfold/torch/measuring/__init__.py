"""What each operator really allocates and how long it takes."""
