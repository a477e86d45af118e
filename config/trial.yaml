# What 'make run' uses: a scratch store, and no next hop, so mail lands in state/Maildir.
store: ../state/spamd.db
