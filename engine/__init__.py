"""The generation pipeline, the child process that runs it for Blender, and the messages exchanged with that process."""
