"""Takes as Blender animation: actions, keyframes, NLA tracks and baking."""
