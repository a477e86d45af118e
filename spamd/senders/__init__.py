"""Who sent a message: the checks that ask the DNS, and whom our users write to. Start at checks.py.

checks.py          runs all the checks for one message, and turns their results into signs and a header
client.py          finds the SMTP client in the envelope or Received headers
spf.py, dkim.py, dmarc.py, dnsbl.py, fcrdns.py    one check each; dkim.py also verifies ARC
dns.py             the DNS client, with its cache and each message's deadline
probe.py           tests the resolver and the DNSBLs for `spamd doctor`
addressees.py      finds proven mail that was addressed to somebody else; it needs no DNS
correspondents.py  signs from the mail that our users have sent; it needs no DNS
"""
