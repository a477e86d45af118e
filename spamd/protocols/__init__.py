"""SMTP, LMTP, milter and spamc: the wire to an Envelope, and a Decision to the wire."""
