"""The benchmark for `rank`: models of mixed families, on collections of photographs."""
