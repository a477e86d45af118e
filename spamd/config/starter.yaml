# Every setting is explained in docs/configuration.md; 'spamd config' prints those in force.
store: /var/lib/spamd/spamd.db
listen: smtp://127.0.0.1:10025
deliver: smtp://127.0.0.1:10026
metrics: http://127.0.0.1:9783

thresholds:
  unsure: 0.5
  spam: 0.9

learn:
  sources:
    # - maildir: /var/vmail/*/*/Maildir
