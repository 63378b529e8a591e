"""Running a schedule inside autograd."""
