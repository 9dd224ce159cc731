"""Detection and matching of fields: interlacing, telecine and shifted fields."""
