"""Everything that spamd keeps, in SQLite or PostgreSQL. No other package speaks SQL. Start at store.py.

store.py           Store: one connection, with an attribute for each of the parts below
ledger.py          what was taught; every model is derived from it
extracts.py        a message's extract and wire signs, as they are stored
journal.py         what was judged, and how it is searched
mail_logins.py     when each user first logged in, so that erasing them ends their sessions
owners.py          the users by which a query is narrowed for a domain's admin or a user
stages.py          one entry from the two stages of the position `full`
secrets.py         the keys that a site's machines share
writer.py          the thread that writes the journal for the daemon
stats.py           daily counts, and the verdicts that people corrected
digests.py         who was told of which held mail, and the signatures of digests and their links
deferrals.py       the mail that was deferred, and has yet to get through
outgoing.py        what each login has sent lately, and the suspended logins
folders.py         the state of followed mailboxes, and spamd's own moves in them
unread.py          the recent copies that a second look may move
held.py, rules.py, correspondents.py, audit.py    one kind of record each
erase.py           deleting one user from all of them

database.py        the two databases behind one interface
schema.py          the tables, and how to add a table or a column
migrations.py      creating and upgrading a store
backup.py          export and import
snapshot.py        the model's cache on disk
files.py           private files, atomic replacement and file locks
"""

NO_LIMIT = 2**62  # above every id, sequence number and count that a store holds
