# An example with the settings most sites touch. docs/configuration.md has them all.
# Check a file with: spamd config --config FILE
# Relative paths start at this file's folder.

# The ledger of what was learned. It holds mail text. Or postgresql://user@host/database
store: state/spamd.db

# One address or a list: smtp://, smtps://, lmtp://, milter://, spamc://, or SCHEME+unix:///path
listen: smtp://127.0.0.1:10025

# The next hop: smtp://, smtps://, lmtp:// or maildir:PATH. Without it, a Maildir beside the store.
deliver: smtp://127.0.0.1:10026

# Who may connect. The next hop trusts spamd, so list only your own mail servers.
allow_clients: [127.0.0.0/8, "::1"]

workers: 1  # processes that serve mail; at most one per core
metrics: http://127.0.0.1:9783  # /metrics and /health

model:
  kind: calibrated  # or multinomial, bernoulli; switching needs no retraining
  alpha: 1.0  # Laplace smoothing of those two

# Probabilities of spam. 'spamd tune' picks them from your own mail.
thresholds:
  unsure: 0.5
  spam: 0.9
  reject: null  # answer 550 from here up; only before the queue

learn:
  interval: 60  # seconds between looks, where no notification comes first
  grace: 259200  # seconds before mail that was left in place counts
  sources:
    - ham: corrections/not-spam.mbox  # everything in it has this label
    - spam: corrections/spam
    # - maildir: /var/vmail/*/*/Maildir  # whole accounts: folders and moves say what is what
    # - imap: imaps://user@mail.example.org
    #   password_file: imap.secret
