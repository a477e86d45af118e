# What 'make run' uses: a scratch store, and no next hop, so mail lands in state/Maildir.
store: ../state/spamd.db
console: http://127.0.0.1:9784
recall: {doveadm: off}  # a trial keeps away from this machine's real mailboxes
domains:
  school.example:  # one of the sample's domains holds the worst mail
    thresholds: {hold: 0.99}
