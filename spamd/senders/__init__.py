"""Who sent a message: SPF, DKIM, DMARC, ARC and DNS lists, and whom our users write to."""
