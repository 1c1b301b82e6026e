"""A procedural animator that turns a motion library and a speech library into a paired training corpus."""
