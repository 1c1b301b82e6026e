"""The `bpy.ops.cospeech` operators. Each calls a plain function, so that scripts get the same behaviour."""
