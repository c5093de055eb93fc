"""The first read: moments, faults, the pilot and whitening."""
