"""Binary black hole mergers in the noise of three detectors, in the format of G2Net."""
