"""The one path that every message takes, whatever brought it. Start at pipeline.py.

envelope.py       what a front end knows besides the message
pipeline.py       the steps in order: checks at MAIL and RCPT, sender checks, scan, policy
released.py       the step that recognises held mail which comes back after its release
digests.py        the step that recognises the site's own digest of held mail
handover.py       the step that tells the LMTP stage what the milter found, in the position `full`
internal.py       what applies to mail from one of our users to another
sender_checks.py  the step that asks the DNS
clamd.py          the step that asks ClamAV
outgoing.py       the step that counts a login's mail, and suspends the login past a limit
scan.py           the step that runs in a sandbox: reading and scoring
rule_facts.py     what rules ask of a message, from a scan or from the journal
rescan.py         the journal's mail judged again, for a second look
result.py         what comes back: each recipient's decision, the headers, the journal entry
blocking.py       the same pipeline for callers without an event loop
"""
