"""The posture model: pelvis, legs and foot contacts for any gesture pack, by motion matching in recorded clips."""
