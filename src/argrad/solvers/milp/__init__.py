"""Small and medium linear programs, with or without integers: a simplex, and branch and cut."""
