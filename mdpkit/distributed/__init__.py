"""One finite model over many processes, on PETSc and MPI. Each rank holds a range of the states."""
