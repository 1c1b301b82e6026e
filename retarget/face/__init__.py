"""From `Motion.face` to the shape keys, properties and bones of any face."""
