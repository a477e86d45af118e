"""The daemon: SMTP, LMTP, milter and spamc front ends, next hops, workers and metrics."""
