"""The construction of Liu, Boukai and Shang, section 4.2 and Appendix A."""
