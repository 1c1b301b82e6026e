"""Building posture packs and posture styles from recorded legs."""
