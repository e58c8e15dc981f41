"""Small and medium linear programs, with or without integers: a simplex, and branch and cut."""

NO_LIMIT = 1e20  # from here on, solvers and file formats take a bound for infinite
