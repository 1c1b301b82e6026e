"""Points, looks, nods and head shakes, layered procedurally on the output of any gesture model."""
