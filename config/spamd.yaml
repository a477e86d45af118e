# An example with the settings most sites touch. docs/configuration.md has them all.
# Check a file with: spamd config --config FILE
# Relative paths start at this file's folder.

# Lessons, the journal, rules and held mail. It holds mail text. Or postgresql://user@host/database
store: state/spamd.db

# One address or a list: smtp://, smtps://, lmtp://, milter://, spamc://, or SCHEME+unix:///path
listen: smtp://127.0.0.1:10025

# The next hop: smtp://, smtps://, lmtp:// or maildir:PATH. Without it, a Maildir beside the store.
deliver: smtp://127.0.0.1:10026

# Who may connect. The next hop trusts spamd, so list only your own mail servers.
allow_clients: [127.0.0.0/8, "::1"]

# Your own MX hosts and forwarders. A message's real client is the first hop outside them.
# trusted_relays: [192.0.2.0/24]

workers: 1  # processes that serve mail; at most one per core
metrics: http://127.0.0.1:9783  # /metrics and /health
# console: http://127.0.0.1:9784  # 'spamd console-password' sets its password

model:
  kind: calibrated  # or multinomial, bernoulli; switching needs no retraining
  alpha: 1.0  # Laplace smoothing of those two

# Probabilities of spam. 'spamd tune' picks them from your own mail.
thresholds:
  unsure: 0.5
  spam: 0.9
  hold: off  # keep it back from here up, until 'spamd release'
  reject: off  # answer 550 from here up; only before the queue

# domains:
#   example.org: {thresholds: {spam: 0.8}}  # it inherits the others

# SPF, DKIM, DMARC and DNS lists. Without this section spamd makes no lookups.
# dns:
#   resolver: system  # or an address such as 127.0.0.1:53
#   # Read a list's terms of use first. Most refuse public resolvers, so run your own.
#   lists:
#     - {zone: zen.spamhaus.org, of: client}
#     - {zone: dbl.spamhaus.org, of: domains}
#     - {zone: multi.uribl.com, of: domains}

journal:
  keep: 30d  # for 'spamd log'. It holds senders, subjects and text; 'journal: off' keeps none

learn:
  interval: 1m  # between looks, where no notification comes first
  sources:
    - ham: corrections/not-spam.mbox  # everything in it has this label
    - spam: corrections/spam
    # - maildir: /var/vmail/*/*/Maildir  # whole accounts: folders and moves say what is what
    # - imap: imaps://user@mail.example.org
    #   password_file: imap.secret
